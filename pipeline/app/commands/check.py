"""`clipline check` and `clipline cache`: a dataset before any training."""

import logging
from collections import Counter
from functools import partial

import numpy as np

from pipeline.app.config import compose, resolved
from pipeline.app.job import Job
from pipeline.catalog.remarks import announce
from pipeline.common.processes import parallel_map
from pipeline.errors import BadFile, UserError
from pipeline.loading.cache.shared import Cache
from pipeline.records import Catalog
from pipeline.reporting.advice import advise
from pipeline.reporting.dataset import describe_dataset
from pipeline.training.world import World

log = logging.getLogger(__name__)


def check(overrides: list[str]) -> None:
    job = Job.of(resolved(compose(*overrides)))
    splits = job.data.load(("train", "val", "test"), strict=False)
    log.info(describe_dataset(splits))
    if about_labels := job.data.labels.describe(splits.catalogs):
        log.info(about_labels)
    if any(remark.level >= logging.ERROR for remark in splits.remarks):
        announce([remark for remark in splits.remarks if remark.level >= logging.ERROR])
    builders = {split: job.builder(splits, split, World()) for split in splits.catalogs}
    for split, builder in builders.items():
        schedule = builder.schedule
        for note in schedule.notes:
            log.warning(note)
        short = [schedule.catalog.path(item) for item in schedule.short_items[:3]]
        log.info(
            f"{split}: {schedule.pass_size:,} clips a pass, {schedule.steps_per_epoch:,} steps an epoch, "
            f"{len(schedule.short_items):,} items too short for the clip"
            + (f" (clip.short={job.clip.short}), such as {', '.join(short)}" if short else "")
        )
        if split == "train" and (about_order := schedule.order.describe()):
            log.info(f"\n{about_order}\n")
    if excluded := [each for each in splits.excluded if each[0].split != "test" or not splits.catalogs]:
        usable = sum(len(catalog) for split, catalog in splits.catalogs.items() if split != "test")
        log.warning(job.data.judge(excluded, usable + len(excluded)))
    if "train" in builders and job.model.trains:
        try:
            job.task.output_size(splits["train"])
        except UserError as error:
            log.warning(f"Training would stop. {error}")
    if in_a_run := [builder for split, builder in builders.items() if split != "test"]:
        log.info(job.loader.memory(in_a_run))
    if "train" in builders and (levers := advise(builders["train"])):
        log.info("\n- ".join(["\nIf training waits for data, these fit here:", *levers]))


def fill_cache(overrides: list[str]) -> None:
    job = Job.of(resolved(compose("cache=shared", *overrides)))
    if not job.cache.enabled:
        raise UserError("There is nothing to fill with cache=none.")
    job.cache.recount()
    outcomes: Counter[str] = Counter()
    for split, catalog in job.data.load().catalogs.items():
        fill = partial(_fill, job.cache, catalog)
        outcomes.update(parallel_map(fill, range(len(catalog)), f"Caching {split}", job.data.index_workers))
    done = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
    log.info(f"Items: {done}. {job.cache.folder} holds {job.cache.recount() / 1e9:.2f} of {job.cache.max_gb:g} GB.")


def _fill(cache: Cache, catalog: Catalog, item: int) -> str:
    catalog, item = catalog.owner(item)
    try:
        counts = cache.read(catalog, item, np.array([catalog.firsts[item]])).counts
    except BadFile:
        counts = {}
    if "cache_hits" in counts:
        return "there already"
    return "added" if "cache_bytes_written" in counts else "left out (no room, or damaged)"
