"""Indexes and describes a dataset, without training."""

import logging
from argparse import ArgumentParser

from pipeline.app.arguments import add_overrides
from pipeline.app.config import compose, resolved
from pipeline.app.job import Job
from pipeline.catalog.remarks import announce
from pipeline.errors import UserError
from pipeline.reporting.advice import advise
from pipeline.reporting.dataset import describe_dataset
from pipeline.training.world import World

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser)
    parser.set_defaults(function=check)


def check(overrides: list[str]) -> None:
    job = Job.of(resolved(compose(*overrides)))
    splits = job.source().load(("train", "val", "test"), strict=False)
    log.info(describe_dataset(splits))
    if about_labels := job.task.labels().describe(splits.catalogs):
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
