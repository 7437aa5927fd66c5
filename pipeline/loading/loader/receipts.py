"""Checks what a worker delivered against what the schedule planned."""

import logging

import numpy as np

from pipeline.common.files import printable
from pipeline.errors import MappingError
from pipeline.loading.builder import BatchBuilder
from pipeline.plans import BatchPlan, Receipt

log = logging.getLogger(__name__)
MAX_NAMED = 10


def warn_of_damage(receipt: Receipt, named: set[str]) -> None:
    """Warns about files whose clips were replaced or dropped: once for each file, and only for the first few files."""
    for clip in [*receipt.replaced.values(), *receipt.dropped]:
        if clip["path"] not in named and len(named) < MAX_NAMED:
            named.add(clip["path"])
            more = " The mapping log names any others." if len(named) == MAX_NAMED else ""
            log.warning(f"A clip of {printable(clip['path'])} is not used: {clip['reason']}.{more}")


def check_receipt(receipt: Receipt, builder: BatchBuilder, step: int) -> None:
    plan = builder.schedule[step]
    if difference := _difference(receipt, builder, plan):
        raise MappingError(
            f"Step {step} (epoch {plan.epoch}): worker {receipt.worker} delivered {difference}. "
            "The loader is using a stale mapping, or the reader gave other frames than it was asked for."
        )


def _difference(receipt: Receipt, builder: BatchBuilder, plan: BatchPlan) -> str | None:
    if receipt.step != plan.step:
        return f"the batch of step {receipt.step}"
    slots = builder.share.slots(plan)
    dropped = [clip["slot"] for clip in receipt.dropped]
    planned = np.setdiff1d(slots, dropped) if dropped else slice(slots.start, slots.stop)
    items = plan.items[planned]
    wanted = plan.frames[planned]
    delivered = receipt.frames
    if receipt.fields:
        needs = builder.needs(plan)
        wanted = np.hstack([wanted, *(needs.frames[planned][:, needs.spans[name]] for name in receipt.fields)])
        delivered = np.hstack([delivered, *(field.frames for field in receipt.fields.values())])
    if delivered.shape != wanted.shape:
        return "{} clips of {} frames, not {} of {}".format(*delivered.shape, *wanted.shape)
    for row in np.flatnonzero((receipt.items != items) | (delivered != wanted).any(axis=1)).tolist():
        substituted = receipt.replaced.get(row, {}).get("frames") == plan.frames[planned][row].tolist()
        if not substituted:
            actual = f"{receipt.paths[receipt.items[row]]} {delivered[row].tolist()}"
            return f"{actual}, not {builder.catalog.path(items[row])} {wanted[row].tolist()}"
    return None
