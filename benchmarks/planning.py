"""Planning on made-up catalogs that are far too large to list."""

import time
import tracemalloc
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit

import numpy as np
import psutil

from benchmarks.datasets import Table
from pipeline.catalog.items import Item, make_catalog
from pipeline.catalog.sources.mix import join
from pipeline.catalog.sources.synthetic import Synthetic
from pipeline.domains.timelines.frame_runs import COLUMN, RunColumn
from pipeline.domains.timelines.sampler import ByTime
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.loading.loader.streaming import Streaming
from pipeline.records import Catalog, Entry, FileIndex, StoredIndex
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.variable import Variable
from pipeline.sampling.clips.whole import Whole
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.sampling.samplers.balanced import Balanced
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.samplers.buckets import Buckets
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.samplers.stream import Stream
from pipeline.sampling.samplers.weighted import Weighted
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.shares import InShares
from pipeline.video import VideoReader


def run(options: Namespace) -> Table:
    """The schedule and its first plan.

    Result: 2 and 21 ms, and 3 and 32 MB, for 100,000 and 1 M videos, and no more at step 10 M. A worker's private
    memory is 36 and 35 MB, under `fork`. For 10 billion rows in 100,000 files it is at most 35 ms and 9 MB, at any of
    three steps up to 1 billion.
    """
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
    one = Synthetic().load(["all"])["all"]
    item = Item(Entry(one.path(0), one.classes[0]), one.stored(0), 0, 0)
    catalog = make_catalog(one.root, one.reader, one.classes, [item] * len(lengths))
    return catalog.with_values(lengths=lengths, rates=np.full(len(lengths), 25.0), irregular=np.zeros(len(lengths)))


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
    """A million items, in steps of 64 clips: the set-up, and 200 steps each from step 0 and from step 10 million.

    Result, on the Xeon: a step takes at most 4 ms, and 0.1 to 2.6 ms as a rule, under each sampler and in mixes. The
    exception is the first step of each pass of `stream`, which takes 100 ms to line the items up. Setting up takes at
    most 0.6 s, and so does a set of new weights. `by_time`, with a mark in each item, takes 1.4 s.
    """
    random, table = np.random.RandomState(0), []
    halves = _varied(500_000, random), _varied(500_000, random)
    mixed, catalog = join(dict(zip("ab", halves)), halves[0].classes), _varied(1_000_000, random)
    weights, lengths = random.pareto(2, len(catalog)), Variable(lengths=[17, 33, 49])
    marks = RunColumn([np.array([[2, 8, 1 + item % 400]]) for item in range(len(catalog))], background=None)
    cases = {
        "per_video": (catalog, PerVideo(), Dense()),
        "balanced": (catalog, Balanced(), Dense()),
        "all_windows": (catalog, AllWindows(), Dense()),
        "stream": (catalog, Stream(), Dense()),
        "blocks": (catalog, PerVideo(block=2000), Dense()),
        "weighted": (replace(catalog, columns={"w": weights}), Weighted(column="w"), Dense()),
        "weighted, short epochs": (catalog, Weighted(), Dense()),
        "by_time": (replace(catalog, columns={COLUMN: marks}), ByTime(), Dense()),
        "by_time's validation": (catalog, ByTime().validation(), Dense()),
        "buckets": (catalog, Buckets(), lengths),
        "buckets of whole items": (catalog, Buckets(area_of=None), Whole()),
        "mix": (mixed, InShares(within=PerVideo(), shares=[7, 3]), Dense()),
        "mix in buckets": (mixed, InShares(within=Buckets(), shares=[7, 3]), lengths),
        "mix, weighted": (mixed, InShares(within=Weighted(), shares=[7, 3]), Dense()),
    }
    for name, (items, sampler, clip) in cases.items():
        began = time.perf_counter()
        schedule = Schedule(items, sampler, clip, batch_size=64, steps_per_epoch=100 if "short" in name else None)
        schedule[1000]  # with whatever waits for the first plan
        row = {"sampler": name, "set-up, s": time.perf_counter() - began}
        for label, first in {"0": 0, "10 M": 10**7}.items():
            times = _step_ms(schedule, first)
            row |= {f"ms at {label}": times[0], f"median from {label}": median(times), f"most from {label}": max(times)}
        if schedule.order.adjustable:
            began = time.perf_counter()
            schedule.set_weights(weights[::-1], after=10**7)
            schedule[schedule.horizon(10**7)]
            row["new weights, s"] = time.perf_counter() - began
            row["most after those"] = max(_step_ms(schedule, schedule.horizon(10**7) + 1))
        table.append(row)
    return table


def _step_ms(schedule: Schedule, first: int) -> list[float]:
    return [1000 * timeit(partial(schedule.__getitem__, step), number=1) for step in range(first, first + 200)]


def _varied(count: int, random: np.random.RandomState) -> Catalog:
    """As a source would make it, of files that differ in length, shape and class."""
    sides, classes, items = [(720, 1280), (1280, 720), (480, 640), (512, 512)], list(map(str, range(400))), []
    for number, (length, side, label) in enumerate(random.randint([10, 0, 0], [500, 4, 400], (count, 3)).tolist()):
        index = FileIndex(length, dict(zip(("height", "width"), sides[side])), 25.0)
        items.append(Item(Entry(f"{number}.mp4", classes[label]), StoredIndex("", "", index), 0, length))
    return make_catalog(Path("/nowhere"), VideoReader(), classes, items)
