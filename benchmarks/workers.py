"""How the workers behave over time: at an epoch's start, with a cache, and over many clips."""

import time
from argparse import Namespace
from pathlib import Path
from statistics import mean

import psutil

from benchmarks.datasets import BATCH_SIZE, Table, video_builder
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.synthetic import Synthetic
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.loader.persistent_shared import PersistentShared
from pipeline.loading.loader.respawn import Respawn
from pipeline.loading.loader.sampler_driven import SamplerDriven
from pipeline.loading.loader.streaming import Streaming
from pipeline.records import FileIndex, Frames, Reader
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints
from pipeline.video import VideoReader


def stall(options: Namespace) -> Table:
    """The wait for an epoch's first batch, when a step takes longer than one worker needs for a batch."""
    base, steps = video_builder(options), 3
    schedule = Schedule(base.catalog, base.schedule.sampler, base.schedule.clip, batch_size=4, steps_per_epoch=steps)
    builder, began = BatchBuilder(schedule, base.collate), time.perf_counter()
    for step in range(4):
        builder.build(schedule[step])
    step_seconds, stalls = 1.2 * (time.perf_counter() - began) / 4, {}
    for kind in (SamplerDriven, Streaming, PersistentShared, Respawn):
        waits = []
        with kind(num_workers=options.workers).open(builder, range(7 * steps)) as batches:
            for _ in range(7 * steps):
                began = time.perf_counter()
                next(batches)
                waits.append(time.perf_counter() - began)
                time.sleep(step_seconds)
        stalls[kind.__name__] = mean(waits[steps::steps])
    return [
        {"loader": name, "stall ms": 1000 * wait, "% of Respawn's": 100 * wait / stalls["Respawn"]}
        for name, wait in stalls.items()
    ]


class CountingReader(VideoReader):
    tally: Path

    def read(self, path: Path, index: FileIndex, frames: Ints) -> Frames:
        with open(self.tally, "a") as file:
            file.write(f"{len(frames)}\n")
        return super().read(path, index, frames)


class CountedVideos(Videos):
    tally: Path

    def reader(self) -> Reader:
        return CountingReader(tally=self.tally, short_side=256)


def cache(options: Namespace) -> Table:
    """Counts the real decodes of three epochs with four workers.

    Result: 12 for 12 videos, and 0 in a second run, with the digests of an uncached run.
    """
    source, table, uncached = CountedVideos(root=options.root, tally=options.scratch / "tally"), [], None
    for name in ("no cache", "first run", "second run"):
        source.tally.write_text("")
        builder = video_builder(options, source, Cache(enabled=name != "no cache"))
        with SamplerDriven(num_workers=4).open(builder, range(3 * builder.schedule.steps_per_epoch)) as batches:
            digests = [batch.receipt.digests.tolist() for batch in batches]
        uncached, reads = uncached or digests, list(map(int, source.tally.read_text().split()))
        row = {"run": name, "videos": len(builder.catalog), "frames in them": int(builder.catalog.lengths.sum())}
        table.append(row | {"reads": len(reads), "frames read": sum(reads), "same digests": digests == uncached})
    return table


def leaks(options: Namespace) -> Table:
    """Each worker's private memory and open files over 20,000 clips, of the small synthetic videos.

    Result: 20.7 and 21.6 MB, and 22 and 23 files, after 1,000 and 20,000 clips.
    """
    builder, table = video_builder(Namespace(stride=2, size=64), Synthetic()), []
    with SamplerDriven(num_workers=options.workers).open(builder, range(20_100 // BATCH_SIZE)) as batches:
        for step, _ in enumerate(batches, 1):
            if (clips := step * BATCH_SIZE) in (1000, 5000, 10_000, 15_000, 20_000):
                children = psutil.Process().children()
                memory = max(child.memory_full_info().uss for child in children) / 1e6
                table.append({"clips": clips, "MB": memory, "open files": max(child.num_fds() for child in children)})
    return table
