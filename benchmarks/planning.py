"""Planning on made-up catalogs that are far too large to list."""

import time
import tracemalloc
from argparse import Namespace
from dataclasses import replace
from functools import partial
from statistics import median
from timeit import timeit

import numpy as np
import psutil

from benchmarks.datasets import Table
from pipeline.catalog import Synthetic
from pipeline.catalog.mix import join
from pipeline.loading import BatchBuilder, ClipCrop, Streaming
from pipeline.records import Catalog, Packed
from pipeline.sampling import AllWindows, Balanced, Dense, PerVideo, Sampler, Schedule, Stream, Variable
from pipeline.sampling.buckets import Buckets
from pipeline.sampling.shares import InShares
from pipeline.sampling.weighted import Weighted
from pipeline.sampling.whole import Whole


def run(options: Namespace) -> Table:
    table = []
    for videos in (100_000, 1_000_000):
        catalog = made_up(np.full(videos, 32))
        rows = [_plan(f"{videos:,} videos", catalog, PerVideo(), Dense(), 64, step) for step in (0, 10**7)]
        rows[0]["worker's private MB"] = _worker_mb(catalog)
        table += rows
    catalog = made_up(np.random.RandomState(0).randint(50_000, 150_001, 100_000))
    name = f"{catalog.lengths.sum() / 1e9:.0f} billion rows in {len(catalog):,} files"
    return table + [_plan(name, catalog, Stream(), Dense(frames=1), 1024, step) for step in (0, 5 * 10**6, 10**9)]


def made_up(lengths: np.ndarray) -> Catalog:
    """Every item names one small video, so that workers can really read them."""
    one, count = Synthetic().load(["all"])["all"], len(lengths)
    paths, indexes = Packed([one.paths[0]] * count), Packed([one.indexes[0]] * count)
    zeros = np.zeros(count, np.int64)
    return Catalog(one.root, one.reader, one.classes, paths, indexes, zeros, zeros, lengths, zeros + 25.0, zeros > 0)


def _plan(name: str, catalog: Catalog, sampler: Sampler, clip: Dense, batch_size: int, step: int) -> dict[str, object]:
    tracemalloc.start()
    began = time.perf_counter()
    Schedule(catalog, sampler, clip, batch_size=batch_size)[step]
    seconds, (_, peak) = time.perf_counter() - began, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return {"catalog": name, "step": step, "schedule and first plan, ms": 1000 * seconds, "peak MB": peak / 1e6}


def _worker_mb(catalog: Catalog) -> float:
    """After 3,200 clips, with the loader whose workers also plan."""
    builder = BatchBuilder(Schedule(catalog, PerVideo(), Dense(), batch_size=64), ClipCrop())
    with Streaming().open(builder, range(60)) as batches:
        for _ in range(50):
            next(batches)
        return max(child.memory_full_info().uss for child in psutil.Process().children()) / 1e6


def orders(options: Namespace) -> Table:
    """The set-up, and then the slowest and the median of 200 steps of 64 clips, for a million items."""
    random, table = np.random.RandomState(0), []
    catalog = made_up(random.randint(10, 500, 1_000_000))
    halves = made_up(catalog.lengths[:500_000]), made_up(catalog.lengths[500_000:])
    mixed, weights = join(dict(zip("ab", halves)), catalog.classes), random.pareto(2, len(catalog))
    cases = {
        "per_video": (catalog, PerVideo(), Dense()),
        "balanced": (replace(catalog, labels=random.randint(0, 400, len(catalog))), Balanced(), Dense()),
        "all_windows": (catalog, AllWindows(), Dense()),
        "stream": (catalog, Stream(), Dense()),
        "blocks": (catalog, PerVideo(block=2000), Dense()),
        "weighted": (replace(catalog, columns={"w": weights}), Weighted(column="w"), Dense()),
        "buckets": (catalog, Buckets(), Variable(lengths=[17, 33, 49])),
        "buckets of whole items": (catalog, Buckets(area_of=None), Whole()),
        "mix": (mixed, InShares(within=PerVideo(), shares=[7, 3]), Dense()),
    }
    for name, (items, sampler, clip) in cases.items():
        began = time.perf_counter()
        (schedule := Schedule(items, sampler, clip, batch_size=64))[0]
        row = {"sampler": name, "set-up, s": time.perf_counter() - began}
        for first in (1, 10**7):
            seconds = [timeit(partial(schedule.__getitem__, step), number=1) for step in range(first, first + 200)]
            row |= {f"median ms at {first:,}": 1000 * median(seconds), f"most at {first:,}": 1000 * max(seconds)}
        if schedule.order.adjustable:
            began = time.perf_counter()
            schedule.set_weights(weights[::-1], after=10**7)
            schedule[schedule.horizon(10**7)]
            row["new weights, s"] = time.perf_counter() - began
        table.append(row)
    return table
