"""One rank's share of a batch while it is being made: an array for each field, and the notes for its receipt."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.loading.collate.base import Draw, Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan, FieldReceipt, Geometry, Receipt
from pipeline.records import MAIN, Frames
from pipeline.seeding import Ints

Allocate = Callable[[Any, np.dtype], np.ndarray]  # like np.empty


class Needs:
    """Collects what all fields need for a plan: their layouts, and the frames to read.

    `frames` has a row for each clip. Its columns are the planned frames, then any other frames that fields want from
    the main stream, and then the frames of each further stream.
    """

    def __init__(self, fields: Mapping[str, Field], plan: BatchPlan, context: Context) -> None:
        self.context = context.at(plan.step)
        self.requests: dict[str, Request] = {name: field.plan(plan, self.context) for name, field in fields.items()}
        self.planned = slice(0, plan.frames.shape[1])
        self.spans: dict[str, slice] = {}  # the columns of `frames` that each field asked for
        self.streams: dict[str, slice] = {}  # the columns of `frames` that belong to each stream
        self.padded = plan.padded.copy()
        blocks = [plan.frames]
        width = plan.frames.shape[1]
        for stream in dict.fromkeys([MAIN, *(request.stream for request in self.requests.values())]):
            begin = 0 if stream == MAIN else width
            for name, request in self.requests.items():
                if request.stream != stream:
                    continue
                self.padded |= request.padded
                if request.frames is None:
                    self.spans[name] = slice(0, 0)
                elif request.frames is plan.frames and stream == MAIN:
                    self.spans[name] = self.planned
                else:
                    self.spans[name] = slice(width, width + request.frames.shape[1])
                    width += request.frames.shape[1]
                    blocks.append(request.frames)
            self.streams[stream] = slice(begin, width)
        self.frames: Ints = np.concatenate(blocks, axis=1)


@dataclass(frozen=True)
class RankShard:
    """One rank's part of every batch: which fields it builds, and for which slots."""

    fields: Mapping[str, Field]
    context: Context
    rank: int
    world_size: int
    is_training: bool

    def slots(self, plan: BatchPlan) -> range:
        return plan.slots(self.rank, self.world_size, self.context.schedule.order.lanes)

    def needs(self, plan: BatchPlan) -> Needs:
        return Needs(self.fields, plan, self.context)


class Draft:
    """A batch under construction. Row r holds the clip in slot `slots[r]` of the plan."""

    def __init__(self, share: RankShard, plan: BatchPlan, slots: range, allocate: Allocate) -> None:
        self.share = share
        self.plan = plan
        self.slots = slots
        self.needs = share.needs(plan)
        self.context = self.needs.context
        self.first = Draw(plan.seed, slots.start, self.context.catalog.layout(plan.items[0]).shape)
        if (visits := self.context.schedule.order.visits(plan.step)) is not None:
            self.first = Draw(self.context.schedule.seed, slots.start, self.context.catalog.layout(0).shape, visits)

        rank_rows = slice(slots.start, slots.stop)
        self.items = plan.items[rank_rows].copy()
        self.wanted = self.needs.frames[rank_rows]
        self.padded = self.needs.padded[rank_rows]
        self.geometries: dict[int, Geometry | None] = {}

        self.arrays = {name: allocate((len(slots),), request.layout) for name, request in self.needs.requests.items()}
        self.delivered = np.full_like(self.wanted, -1)
        self.drawn: dict[str, dict[int, Drawn]] = {name: {} for name in share.fields}
        self.warps: dict[str, dict[int, np.ndarray]] = {name: {} for name in share.fields}
        self.counts: Counter[str] = Counter()

    def geometry(self, row: int) -> Geometry | None:
        """Returns the geometry that all of the row's fields share. It is computed on first use."""
        if row not in self.geometries:
            self.geometries[row] = self.context.geometry(int(self.items[row]), self.first.at(row))
        return self.geometries[row]

    def rows_by_item(self) -> list[Ints]:
        order = np.argsort(self.items, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.items[order])) + 1) if len(order) else []

    def wants(self, rows: Ints, stream: str) -> Ints:
        """Returns, for each of these rows, the frames of a stream that any field wants."""
        return self.wanted[rows, self.needs.streams[stream]]

    def gather(self, rows: Ints, stream: str) -> tuple[Ints, Ints]:
        """Returns the sorted, distinct frames that these rows of one item want, and each row's indices into them."""
        wanted = self.wants(rows, stream)
        in_order = np.sort(wanted, axis=None)  # `np.unique` takes as long as reading a few rows from the cache
        distinct = np.concatenate([in_order[:1], in_order[1:][in_order[1:] != in_order[:-1]]])
        return distinct, distinct.searchsorted(wanted)

    def fill(self, rows: Ints, stream: str, frames: Frames, picks: Ints) -> None:
        """Fills the fields of one stream. The main stream must be filled first."""
        columns = self.needs.streams[stream]
        self.delivered[rows, columns] = frames.numbers[picks]
        item = int(self.items[rows[0]])
        planned_numbers = self.delivered[rows, self.needs.planned]
        for name, field in self.share.fields.items():
            if self.needs.requests[name].stream != stream:
                continue
            if field.copy_of:
                for row in rows.tolist():
                    self.arrays[name][row] = self.arrays[field.copy_of][row]
                continue
            span = self.needs.spans[name]
            own_picks = picks[:, span.start - columns.start : span.stop - columns.start]
            planned_picks = picks[:, self.needs.planned] if stream == MAIN else own_picks
            clips = ItemClips(
                item, rows, frames.data, own_picks, planned_numbers, self.first, planned_picks, self.geometry
            )
            drawn = field.fill_item(clips, self.arrays[name], self.context)
            self.drawn[name] |= drawn
            for row in drawn if self.context.augment.is_on else ():
                warp = self.context.augment.apply(self.arrays[name][row], field.crop_draw(self.first).at(row))
                self.warps[name] |= {} if warp is None else {row: warp[:2]}
        self.counts.update(frames.counts)  # only now, because lazy frames count as they are read

    def describe(self, row: int) -> dict[str, Any]:
        path = self.context.catalog.path(self.items[row])
        return {"slot": self.slots[row], "path": path, "frames": self.wanted[row, self.needs.planned].tolist()}

    def substitute(self, row: int, other: BatchPlan) -> None:
        """Replaces a row's clip with the single clip of another plan."""
        needs = self.share.needs(other)
        self.items[row] = other.items[0]
        self.wanted[row] = needs.frames[0]
        self.padded[row] = needs.padded[0]
        self.geometries.pop(row, None)

    def drop(self, rows: list[int]) -> None:
        """Removes these rows. After this, only `finish` may be called."""
        if not rows:
            return
        kept = np.delete(np.arange(len(self.items)), rows)
        self.items = self.items[kept]
        self.padded = self.padded[kept]
        self.delivered = self.delivered[kept]
        for name, drawn in self.drawn.items():
            self.arrays[name] = self.arrays[name][kept]
            self.drawn[name] = {new: drawn[old] for new, old in enumerate(kept.tolist()) if old in drawn}
            warps = self.warps[name]
            self.warps[name] = {new: warps[old] for new, old in enumerate(kept.tolist()) if old in warps}

    def finish(self, flipped_labels: Ints) -> Receipt:
        """Completes the arrays, and returns the receipt.

        A flipped clip of class c gets the class `flipped_labels[c]`. The label -1 stays -1.
        """
        catalog = self.context.catalog
        labels = catalog.labels[self.items]
        flipped = np.array([row for row, drawn in self.drawn["inputs"].items() if drawn.flip], np.int64)
        if len(flipped):
            labels[flipped] = flipped_labels[labels[flipped]]
            for name, field in self.share.fields.items():
                field.flip(self.arrays[name], flipped, flipped_labels[:-1])
        receipts: dict[str, FieldReceipt] = {}
        for name, field in self.share.fields.items():
            if field.is_logged:
                receipts[name] = receipts[field.copy_of] if field.copy_of else self._receipt(name)
        items = set(self.items.tolist())
        return Receipt(
            step=self.plan.step,
            epoch=self.plan.epoch,
            rank=self.share.rank,
            worker=None,
            paths={item: catalog.path(item) for item in items},
            items=self.items,
            labels=labels,
            padded=self.padded,
            # The mapping log has the inputs' receipt at the top of a clip's entry, and other fields under their names.
            **receipts.pop("inputs")._asdict(),
            counts=dict(self.counts),
            fields=receipts,
            sources={item: name for name, part in catalog.parts().items() for item in items if item in part},
        )

    def _receipt(self, name: str) -> FieldReceipt:
        digests = self.share.fields[name].digests(self.arrays[name])
        frames = self.delivered[:, self.needs.spans[name]]
        if not self.drawn[name]:
            return FieldReceipt(digests, frames)
        crops = np.zeros((len(self.items), 4), np.int64)
        flips = np.zeros(len(self.items), bool)
        for row, drawn in self.drawn[name].items():
            crops[row], flips[row] = drawn
        warps = np.array([warp for _, warp in sorted(self.warps[name].items())]) if self.warps[name] else None
        return FieldReceipt(digests, frames, crops, flips, warps)
