"""One rank's share of a batch while it is being made: an array for each field, and the notes for its receipt."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pipeline.loading.collate.base import Draw, Drawn
from pipeline.loading.fields.base import Context, Field, ItemClips, Request
from pipeline.plans import BatchPlan, FieldReceipt, Receipt
from pipeline.records import Frames
from pipeline.seeding import Ints

Allocate = Callable[[Any, np.dtype], np.ndarray]  # like np.empty


class Needs:
    """What all fields ask of a plan. Their frames stand side by side in `frames`, and `spans` says whose is which."""

    def __init__(self, fields: Mapping[str, Field], plan: BatchPlan, context: Context) -> None:
        self.context = context.at(plan.step)
        self.requests: dict[str, Request] = {name: field.plan(plan, self.context) for name, field in fields.items()}
        self.spans: dict[str, slice] = {}
        self.padded, blocks, width = plan.padded.copy(), [], 0
        for name, request in self.requests.items():
            before = width
            if request.frames is not None:
                blocks.append(request.frames)
                width += request.frames.shape[1]
                self.padded |= request.padded
            self.spans[name] = slice(before, width)
        self.frames: Ints = np.concatenate(blocks, axis=1)


class Draft:
    """Row r holds the clip in slot `slots[r]` of the plan."""

    def __init__(
        self, fields: Mapping[str, Field], plan: BatchPlan, context: Context, slots: range, allocate: Allocate
    ) -> None:
        needs, share = Needs(fields, plan, context), slice(slots.start, slots.stop)
        self.fields, self.plan, self.context, self.slots, self.spans = fields, plan, needs.context, slots, needs.spans
        self.items, self.wanted, self.padded = plan.items[share].copy(), needs.frames[share], needs.padded[share]
        self.first = Draw(plan.seed, slots.start, context.catalog.layout(plan.items[0]).shape)

        self.arrays = {name: allocate((len(slots),), request.layout) for name, request in needs.requests.items()}
        self.delivered = np.full_like(self.wanted, -1)
        self.drawn: dict[str, dict[int, Drawn]] = {name: {} for name in fields}
        self.counts: Counter[str] = Counter()

    def rows_by_item(self) -> list[Ints]:
        order = np.argsort(self.items, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.items[order])) + 1) if len(order) else []

    def gather(self, rows: Ints) -> tuple[Ints, Ints]:
        """The distinct frames that any field wants for these rows of one item, and each row's picks among them."""
        distinct, picks = np.unique(self.wanted[rows], return_inverse=True)
        return distinct, picks.reshape(len(rows), -1)

    def fill(self, rows: Ints, frames: Frames, picks: Ints) -> None:
        self.delivered[rows] = numbers = frames.numbers[picks]
        item, input_frames = int(self.items[rows[0]]), numbers[:, self.spans["inputs"]]
        for name, field in self.fields.items():
            clips = ItemClips(item, rows, frames.data, picks[:, self.spans[name]], input_frames, self.first)
            self.drawn[name] |= field.fill_item(clips, self.arrays[name], self.context)
        self.counts.update(frames.counts)  # only now, because lazy frames count as they are read

    def describe(self, row: int) -> dict[str, Any]:
        path, frames = self.context.catalog.path(self.items[row]), self.wanted[row, self.spans["inputs"]]
        return {"slot": self.slots[row], "path": path, "frames": frames.tolist()}

    def substitute(self, row: int, other: BatchPlan) -> None:
        """Gives a row to the one clip of another plan."""
        needs = Needs(self.fields, other, self.context)
        self.items[row], self.wanted[row], self.padded[row] = other.items[0], needs.frames[0], needs.padded[0]

    def drop(self, rows: list[int]) -> None:
        """Takes these rows out. Only `finish` may follow."""
        if not rows:
            return
        kept = np.delete(np.arange(len(self.items)), rows)
        self.items, self.padded, self.delivered = self.items[kept], self.padded[kept], self.delivered[kept]
        for name, drawn in self.drawn.items():
            self.arrays[name] = self.arrays[name][kept]
            self.drawn[name] = {new: drawn[old] for new, old in enumerate(kept.tolist()) if old in drawn}

    def finish(self, rank: int, flipped_labels: Ints) -> tuple[dict[str, np.ndarray], Receipt]:
        """The arrays and their receipt. A flipped clip gets the class `flipped_labels[c]` in place of c."""
        catalog, items = self.context.catalog, set(self.items.tolist())
        labels = catalog.labels[self.items]
        if flipped := [row for row, drawn in self.drawn["inputs"].items() if drawn.flip]:
            labels[flipped] = flipped_labels[labels[flipped]]
            for name, field in self.fields.items():
                field.flip(self.arrays[name], np.array(flipped), flipped_labels[:-1])
        receipts = {}
        for name, field in self.fields.items():
            frames = self.delivered[:, self.spans[name]]
            receipts[name] = FieldReceipt(field.digests(self.arrays[name]), frames, *self._boxes(name))
        return self.arrays, Receipt(
            step=self.plan.step,
            epoch=self.plan.epoch,
            rank=rank,
            worker=None,
            paths={item: catalog.path(item) for item in items},
            items=self.items,
            labels=labels,
            padded=self.padded,
            **receipts.pop("inputs")._asdict(),
            counts=dict(self.counts),
            fields=receipts,
            sources={item: name for name, part in catalog.parts().items() for item in items if item in part},
        )

    def _boxes(self, name: str) -> tuple[Ints | None, np.ndarray | None]:
        if not self.drawn[name]:
            return None, None
        crops, flips = np.zeros((len(self.items), 4), np.int64), np.zeros(len(self.items), bool)
        for row, drawn in self.drawn[name].items():
            crops[row], flips[row] = drawn
        return crops, flips
