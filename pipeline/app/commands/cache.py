"""Fills the shared cache ahead of training."""

import logging
from argparse import ArgumentParser
from collections import Counter
from functools import partial

import numpy as np

from pipeline.app.arguments import add_overrides
from pipeline.app.config import compose, resolved
from pipeline.app.job import Job
from pipeline.common.processes import parallel_map
from pipeline.errors import BadFile, UserError
from pipeline.loading.cache.base import Cache
from pipeline.records import MAIN, Catalog

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser)
    parser.set_defaults(function=fill_cache)


def fill_cache(overrides: list[str]) -> None:
    job = Job.of(resolved(compose("cache=shared", *overrides)))
    if not job.cache.enabled:
        raise UserError("Only cache=shared keeps frames between runs. Leave cache= out.")
    job.cache.recount()
    outcomes: Counter[str] = Counter()
    for split, catalog in job.training_source().load().catalogs.items():
        for stream in (MAIN, *catalog.streams):
            fill = partial(_fill, job.cache, catalog.stream(stream))
            outcomes.update(parallel_map(fill, range(len(catalog)), f"Caching {split}", job.data.index_workers))
    done = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
    log.info(
        f"Items: {done}. {job.cache.folder} holds {job.cache.recount() / 1e9:.2f} of {job.cache.max_bytes / 1e9:g} GB."
    )


def _fill(cache: Cache, catalog: Catalog, item: int) -> str:
    catalog, item = catalog.owner(item)
    try:
        counts = cache.read(catalog, item, np.array([catalog.firsts[item]])).counts
    except BadFile:
        counts = {}
    if "cache_hits" in counts:
        return "there already"
    return "added" if "cache_bytes_written" in counts else "left out (no room, or damaged)"
