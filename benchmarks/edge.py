"""`pipeline.DataLoader` against `open_batches`, and its wait at an epoch's start.

Result: 26.2 and 24.5 clips a second, which is within the noise. With a slow consumer, an epoch's first batch takes 27
ms, where building one takes 600.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from statistics import mean, median
from typing import Any

import pipeline
from benchmarks.datasets import BATCH_SIZE, FRAMES, Table

EPOCHS = 4


def run(options: Namespace) -> Table:
    keys = f"batch_size={BATCH_SIZE} clip.frames={FRAMES} clip.stride={options.stride} collate.size={options.size}"
    keys += f" loader.num_workers={options.workers} sampler.clips_per_video=2 data.val_fraction=0 epochs={EPOCHS}"
    config = pipeline.compose("data=folder", f"data.root={options.root}", "collate=clip_crop", *keys.split())

    def open_batches() -> Iterator[Any]:
        with pipeline.open_batches(config) as batches:
            yield from (batch.receipt for batch in batches)

    def data_loader() -> Iterator[Any]:
        with pipeline.DataLoader(config) as loader:
            for _ in range(EPOCHS):
                yield from (batch["receipt"] for batch in loader)

    speeds: dict[str, list[float]] = {"open_batches": [], "DataLoader": []}
    for _ in range(options.rounds):
        for found, receipts in zip(speeds.values(), (open_batches, data_loader)):
            began, clips = time.perf_counter(), 0
            for receipt in receipts():
                clips, seconds = clips + len(receipt.items), time.perf_counter() - began
            found.append(clips / seconds)

    # With a consumer that is a little slower than the workers.
    waits: dict[bool, list[float]] = {True: [], False: []}
    step_seconds, epoch, began = 1.3 * BATCH_SIZE / median(speeds["DataLoader"]), 0, 0.0
    for receipt in data_loader():
        if receipt.epoch:
            waits[receipt.epoch > epoch].append(time.perf_counter() - began)
        time.sleep(step_seconds)
        epoch, began = receipt.epoch, time.perf_counter()
    table: Table = [
        {"loader": name, "clips/s": median(found), "range": f"{min(found):.1f} to {max(found):.1f}"}
        for name, found in speeds.items()
    ]
    table[1] |= {"wait at an epoch's start, ms": 1000 * mean(waits[True]), "other waits, ms": 1000 * mean(waits[False])}
    return table
