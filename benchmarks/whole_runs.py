"""Whole runs of the loader from a cold start: the default, other settings, and the peers.

    python -m benchmarks.whole_runs [--videos FILE... --count N] [--rounds 3] [--only REGEX] [overrides]

A run is a new process that loads the training batches of 6 epochs and reads each once, as a trainer would. Its time
includes the tuning, the workers' start and the filling of any cache, but not the index, which a dataset needs only
once. The runs take turns, and each row is the median of its rounds. Copies of a video get a few bytes of their own, so
no cache can take them for one file. The memory is the peak, sampled twice a second. docs/figures.md has the
results.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import torch
from tabulate import tabulate
from torch.utils.data import DataLoader

import pipeline
from benchmarks.peers import PEERS, PeerBatches, spdl_batches
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.common.processes import keep_freed_memory
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.tuning import tune
from pipeline.runs.mapping_log import MappingLog
from pipeline.training.world import World

VIDEO = ["data=folder", "data.val_fraction=0", "model=none", "batch_size=8", "collate=clip_crop", "collate.size=224"]
VIDEO += ["clip.frames=16", "clip.stride=4"]
SETTINGS = [
    "",
    "cache=none",
    "cache=none loader.num_workers=0",
    "cache=none loader.num_workers=2",
    "cache=none loader=threads",
    "cache=ahead cache.clips=4",
    "cache=ahead cache.clips=16",
    "cache=ahead cache.clips=64",
    "cache=shared",
    "cache=shared loader.num_workers=0",
    "cache=shared loader.num_workers=2",
    "cache=shared loader.num_workers=3",
    "loader=threads",
]
PAGE = 4096
NOTES: list[str] = []  # what auto chose, in the process of one run


@contextmanager
def ours(job: Job, builder: BatchBuilder, steps: int) -> Iterator[Iterator[torch.Tensor]]:
    keep_freed_memory()  # as a run does
    job.cache.recount()
    tuning = tune(job.loader, {"train": builder}, {"train": range(steps)})
    NOTES.append(tuning.record.get("reason", ""))
    with (
        tempfile.TemporaryDirectory() as folder,
        MappingLog(Path(folder), "train", 0) as log,
        tuning.loader.open(tuning.builders["train"], range(steps)) as batches,
    ):
        yield (log.write(batch.receipt) or batch.inputs for batch in batches)


@contextmanager
def peer(name: str, builder: BatchBuilder, steps: int) -> Iterator[Iterator[torch.Tensor]]:
    yield iter(DataLoader(PeerBatches(builder, steps, PEERS[name], grouped=False), None, num_workers=2))


def timed(opener: Callable[..., Any], builder: BatchBuilder, steps: int, results: Any) -> None:
    began, clips = time.perf_counter(), 0
    with opener(builder, steps) as batches:
        for inputs in batches:
            clips += len(inputs)
            in_memory_order = inputs.permute(*sorted(range(inputs.ndim), key=lambda axis: -inputs.stride(axis)))
            in_memory_order.reshape(-1)[::PAGE].sum()
    results.send((clips, time.perf_counter() - began, "".join(NOTES)))


def run_once(opener: Callable[..., Any], builder: BatchBuilder, steps: int, watch: bool) -> tuple[Any, ...]:
    """Returns the clips, the seconds, what auto chose, and the peak MB of the workers alone and of all processes."""
    before = psutil.Process().memory_full_info().pss
    results, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=timed, args=(opener, builder, steps, theirs))
    process.start()
    theirs.close()
    workers = total = 0
    while not results.poll(0.5):
        with suppress(psutil.Error):
            leader = psutil.Process(process.pid)
            if watch:
                own, *others = (each.memory_full_info() for each in (leader, *leader.children(recursive=True)))
                workers = max(workers, sum(memory.uss for memory in others))
                total = max(total, sum(memory.pss for memory in (own, *others, psutil.Process().memory_full_info())))
    result = results.recv()
    process.join()
    return *result, workers / 1e6, max(total - before, 0) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.whole_runs")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--videos", nargs="+", type=Path, default=[])
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the rows that match")
    parser.add_argument("--memory", action="store_true", help="also measure the memory, which slows the runs")
    options = parser.parse_intermixed_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.set_num_threads(1)  # torch's threads do not survive a fork
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLIPLINE_HOME"] = scratch
        overrides = options.overrides
        rows: dict[str, Any] = {setting or "default": setting.split() for setting in SETTINGS}
        if options.videos:
            Path(scratch, "videos").mkdir()
            for number, video in zip(range(options.count), cycle(options.videos)):
                ending = b"\0\0\0\x0cfree" + number.to_bytes(4)  # which MP4 and AVI both pass over
                Path(scratch, "videos", f"{number:05}{video.suffix}").write_bytes(video.read_bytes() + ending)
            overrides = [*VIDEO, f"data.root={scratch}/videos", *overrides]
            rows |= {name: partial(peer, name) for name in PEERS if "TorchCodec" in name}
            rows["SPDL"] = partial(spdl_batches, workers=2)
        runs = {}
        for name in [name for name in rows if re.search(options.only, name)]:
            is_ours = isinstance(rows[name], list)
            job = Job.of(resolved(pipeline.compose("epochs=6", *overrides, *(rows[name] if is_ours else []))))
            if not is_ours:
                import_module("spdl.io" if name == "SPDL" else "torchcodec.decoders")
            builder = job.builder(job.source().load(["train"]), "train", World())
            opener = partial(ours, job) if is_ours else rows[name]
            runs[name] = opener, builder, job.epochs * builder.schedule.steps_per_epoch
        results: dict[str, list[Any]] = {name: [] for name in runs}
        for _ in range(options.rounds):
            for name, run in runs.items():
                results[name].append(run_once(*run, options.memory))
                shutil.rmtree(Path(scratch, "cache"), ignore_errors=True)
    table = []
    for name, rounds in results.items():
        clips, seconds, notes, workers, total = zip(*rounds)
        speeds = [count / time for count, time in zip(clips, seconds)]
        spread = f"{min(speeds):.4g} to {max(speeds):.4g}"
        table.append(
            [name, clips[0], median(seconds), median(speeds), spread, *[max(workers), max(total)] * options.memory]
        )
        if name == "default":
            print(*dict.fromkeys(notes), sep="\n")
    headers = ["setting", "clips", "seconds", "clips/s", "range", *["workers' MB", "added MB"] * options.memory]
    print(tabulate(table, headers, "github", floatfmt=".4g"))


if __name__ == "__main__":
    main()
