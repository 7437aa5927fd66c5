"""Clips a second, against the peers. `turns.py` times the rows side by side.

A timing covers whole passes, with the workers' start and end. Clipline's include its digests, its receipt check and its
mapping log.

docs/figures.md has the results. With a warm cache, what is left of a UCF101 clip is the resize and its copies (about
55%), and mapping and checksumming the frames (about 25%).
"""

import math
import re
import time
from argparse import Namespace
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch.utils.data import DataLoader

from benchmarks.datasets import Table, video_builder
from benchmarks.peers import PEERS, PeerBatches, Read, spdl_batches
from benchmarks.turns import compared, costs, side_by_side, speed
from pipeline.catalog.sources.folder import Videos
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.loader.sampler_driven import SamplerDriven
from pipeline.loading.loader.threads import Threads
from pipeline.runs.mapping_log import MappingLog
from pipeline.video.prepare import Prepare

LEAST_SECONDS = 3  # for which the workers go on, once started
AGREEMENT = 2.0  # levels of 255, as a clip's mean: colour conversions round differently, and a wrong frame is further
Opener = Callable[[BatchBuilder, int], AbstractContextManager[Iterator[torch.Tensor]]]


@dataclass
class Row:
    builder: BatchBuilder
    open: Opener
    passes: int = 1
    difference: float | None = None

    def work(self) -> Generator[int, None, None]:
        yield 0
        while True:
            with self.open(self.builder, self.passes * self.builder.schedule.steps_per_pass) as batches:
                yield sum(map(len, batches))


def run(options: Namespace) -> Table:
    for module in (
        "torchcodec.decoders",
        "decord",
        "cv2",
        "spdl.io",
    ):  # here, so that no worker's time goes on importing
        with suppress(Exception):
            import_module(module)
    rows = _rows(options)
    for name, row in list(rows.items()):
        try:
            _try_out(row)
        except Exception as error:
            print(f"{name} failed on these videos, and is left out: {str(error).strip().splitlines()[-1]}")
            del rows[name]
    timings = side_by_side({name: row.work for name, row in rows.items()}, options.rounds, options.seconds)
    fastest_peer = max((timings[name] for name in (*PEERS, "SPDL") if name in timings), key=speed, default=[])
    return [
        {
            "loader": name,
            "clips/s": speed(timings[name]),
            **compared(timings[name], fastest_peer),
            **costs(timings[name]),
            "pixel difference": row.difference,
            "agrees": None if row.difference is None else row.difference < AGREEMENT,
        }
        for name, row in rows.items()
    ]


def _rows(options: Namespace) -> dict[str, Row]:
    @contextmanager
    def ours(builder: BatchBuilder, steps: int, kind: Any = SamplerDriven) -> Iterator[Iterator[torch.Tensor]]:
        loader = kind(num_workers=options.workers, timeout=0)

        def logged(batch: Batch) -> torch.Tensor:
            log.write(batch.receipt)
            return batch.inputs

        with loader.open(builder, range(steps)) as batches, MappingLog(options.scratch, "train", 0) as log:
            yield map(logged, batches)

    @contextmanager
    def peer(read: Read | None, grouped: bool, builder: BatchBuilder, steps: int) -> Iterator[Iterator[torch.Tensor]]:
        dataset = PeerBatches(builder, steps, read, grouped=grouped)
        batches: Any = iter(DataLoader(dataset, None, num_workers=options.workers, persistent_workers=True))
        try:
            yield batches
        finally:
            batches._shutdown_workers()

    def prepared() -> BatchBuilder:
        Prepare(source=options.root, destination=options.scratch / "prepared").run()
        return video_builder(options, Videos(root=options.scratch / "prepared"))

    setups: dict[str, Callable[[], BatchBuilder]] = {
        "": lambda: video_builder(options),
        ", 4 together": lambda: video_builder(options, together=4),
        ", prepared": prepared,
        ", warm cache": lambda: video_builder(options, Videos(root=options.root, short_side=256), Cache()),
    }
    rows = {}
    for suffix, setup in setups.items():
        openers: dict[str, Opener] = {"Clipline": ours}
        if "cache" not in suffix:
            openers |= {name: partial(peer, read, "together" in suffix) for name, read in PEERS.items()}
        if not suffix:
            openers["SPDL"] = partial(spdl_batches, workers=options.workers)
            openers["Clipline, threads"] = partial(ours, kind=Threads)
            openers["decoding alone"] = partial(peer, None, False)
        if chosen := [name for name in openers if re.search(options.only, name + suffix)]:
            builder = setup()
            rows |= {name + suffix: Row(builder, openers[name]) for name in chosen}
    return rows


def _try_out(row: Row) -> None:
    """Warms up, compares the first batches with Clipline's, and finds how many passes take long enough to time."""
    with row.open(row.builder, row.builder.schedule.steps_per_pass if row.builder.cache else 2) as batches:
        first = [batch.clone() for batch in batches][:2]
    if first[0].ndim > 1:
        exact = BatchBuilder(row.builder.schedule, row.builder.collate)
        errors = [
            (batch.short() - exact[step].inputs).abs().flatten(1).float().mean(1) for step, batch in enumerate(first)
        ]
        row.difference = float(torch.cat(errors).max())
    pass_seconds = _pass_seconds(row, 2)
    if pass_seconds < 2 * LEAST_SECONDS:
        pass_seconds = _pass_seconds(row, row.builder.schedule.steps_per_pass)
    row.passes = math.ceil(LEAST_SECONDS / pass_seconds)


def _pass_seconds(row: Row, steps: int) -> float:
    began = time.perf_counter()
    with row.open(row.builder, steps) as batches:
        clips = sum(map(len, batches))
    return (time.perf_counter() - began) / clips * row.builder.schedule.pass_size
