"""Holds what a worker delivered against what the schedule planned."""

import numpy as np

from pipeline.errors import MappingError
from pipeline.loading.builder import BatchBuilder
from pipeline.records import Receipt


def check_receipt(receipt: Receipt, builder: BatchBuilder, step: int) -> None:
    plan = builder.schedule[step]
    slots = plan.slots(builder.rank, builder.world_size)
    dropped = [clip["slot"] for clip in receipt.dropped]
    planned = np.setdiff1d(slots, dropped) if dropped else slice(slots.start, slots.stop)
    items, frames = plan.items[planned], plan.frames[planned]
    if receipt.step != step:
        found = f"the batch of step {receipt.step}"
    elif receipt.frames.shape != frames.shape:
        found = "{} clips of {} frames, not {} of {}".format(*receipt.frames.shape, *frames.shape)
    else:
        wrong = np.flatnonzero((receipt.items != items) | (receipt.frames != frames).any(axis=1)).tolist()
        row = next((row for row in wrong if receipt.replaced.get(row, {}).get("frames") != frames[row].tolist()), None)
        if row is None:
            return
        found = f"{receipt.paths[receipt.items[row]]} {receipt.frames[row].tolist()}"
        found += f", not {builder.catalog.path(items[row])} {frames[row].tolist()}"
    raise MappingError(
        f"Step {step} (epoch {plan.epoch}): worker {receipt.worker} delivered {found}. "
        "The loader is using a stale mapping, or the reader gave other frames than it was asked for."
    )
