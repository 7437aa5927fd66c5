"""Carries what a network remembers from one clip of an item to the next, for `sampler=lanes`."""

from collections.abc import Container
from dataclasses import replace

import torch
from torch import Tensor

from pipeline.errors import UserError
from pipeline.loading.batch import Batch


class Memory:
    """Holds each slot's item and memory after the latest batch. Going by slots lets any number of ranks resume it."""

    def __init__(self, initial: Tensor) -> None:
        self.initial = initial
        self.held: dict[int, tuple[int, Tensor]] = {}

    def added_to(self, batch: Batch) -> Batch:
        """Takes a batch on the CPU, and returns it with the field "memory"."""
        require_lanes(batch.fields)
        rows = [self.initial[None][:0]]
        for slot, item, is_first in zip(batch["slot"].tolist(), batch.receipt.items.tolist(), batch["is_first"]):
            held_item, row = self.held.get(slot, (None, self.initial))
            # The item also differs around a damaged clip.
            rows.append((self.initial if is_first or held_item != item else row).to(self.initial)[None])
        return replace(batch, others=batch.others | {"memory": torch.cat(rows)})

    def keep(self, batch: Batch, rows: Tensor | None) -> None:
        if len(batch) and (rows is None or rows.shape[1:] != self.initial.shape):
            shape = ["B", *self.initial.shape]
            raise UserError(f'This method has an `initial_memory`, so its values need a "memory" of the shape {shape}.')
        items = zip(batch.receipt.items.tolist(), () if rows is None else rows)
        self.held = dict(zip(batch["slot"].tolist(), items))


def require_lanes(fields: Container[str]) -> None:
    if "is_first" not in fields or "slot" not in fields:
        raise UserError(
            "This method's memory needs each item's clips in order. Train it with sampler=lanes. "
            "A command that chooses clips of its own cannot run it."
        )
