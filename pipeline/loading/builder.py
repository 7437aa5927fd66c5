"""Turns a plan into a batch and its receipt. This is all that a worker does.

For each item of the batch: gather the frames that any field wants, read them in one forward pass, and fill the
fields. Then deal with the clips that turned out to be damaged.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.common.transient import raise_if_passing
from pipeline.errors import BadFile, UserError
from pipeline.loading.batch import Batch, Data
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.base import Collate
from pipeline.loading.draft import Allocate, Draft, Needs
from pipeline.loading.fetch_ahead import fetch_ahead
from pipeline.loading.fields.base import Context, Field
from pipeline.loading.fields.column import FromColumn
from pipeline.loading.fields.pixels import Pixels
from pipeline.loading.pieces import MOST_HELD, InPieces, Pieces
from pipeline.plans import NO_LABEL, BatchPlan, Receipt
from pipeline.records import Frames
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints
from pipeline.storage.base import changed

SUBSTITUTE_ATTEMPTS = 50
Reading = Callable[[str], None]  # is told which file is being read, for the timeout
Damaged = dict[int, dict[str, Any]]  # by row: the slot, path, frames and reason


class BatchBuilder:
    """Builds one rank's share of each step. A damaged clip is replaced or, unless `replace_damaged`, dropped.

    The batch has the field "inputs", a field for each column of the catalog, and any `fields`.
    """

    def __init__(
        self,
        schedule: Schedule,
        collate: Collate,
        cache: Cache | None = None,
        *,
        fields: Mapping[str, Field] | None = None,
        rank: int = 0,
        world_size: int = 1,
        replace_damaged: bool = True,
    ) -> None:
        self.schedule, self.catalog, self.collate = schedule, schedule.catalog, collate
        self.cache_choice = cache
        self.cache = cache if cache and cache.enabled and not self.catalog.reader.by_clip else None
        self.rank, self.world_size, self.replace_damaged = rank, world_size, replace_damaged
        self.stopping: Any = None  # a shared value, which the loop sets when it has been told to stop
        self.layout = collate.layout(self.catalog.layout(0))
        self.flipped_labels = np.array([*collate.flipped_labels(self.catalog.classes), NO_LABEL])
        self.context = Context(self.catalog, schedule, collate, self.layout)
        columns = {name: FromColumn(name=name) for name in self.catalog.columns}
        self.fields: dict[str, Field] = {"inputs": Pixels(), **columns, **(fields or {})}

    def unshared(self) -> "BatchBuilder":
        """A builder of the whole global batch."""
        options: dict[str, Any] = {"fields": self.fields, "replace_damaged": self.replace_damaged}
        return BatchBuilder(self.schedule, self.collate, self.cache_choice, **options)

    def needs(self, plan: BatchPlan) -> Needs:
        return Needs(self.fields, plan, self.context)

    @cached_property
    def field_bytes(self) -> dict[str, int]:
        """The most that each field can take in this rank's share of a batch."""
        most = dict.fromkeys(self.fields, 0)
        for step in self.schedule.order.largest_steps():
            clips = -(-self.schedule.batch_length(step) // self.world_size)
            for name, request in self.needs(self.schedule.longest(step)).requests.items():
                most[name] = max(most[name], clips * request.layout.itemsize)
        return most

    @property
    def decoded_bytes(self) -> int:
        """About the most that a worker holds of one clip's frames at full size, before it resizes them."""
        item = int(self.catalog.lengths.argmax())
        frames = min(self.schedule.clip.longest, self.room(item))
        return frames * self.catalog.layout(item).itemsize if self.collate.makes_pictures else 0

    def __getitem__(self, step: int) -> Batch:
        """A step's batch, built here and now."""
        return Batch.of(*self.build(self.schedule[step]))

    def expect(self, steps: range) -> None:
        """Is told which steps it will build next, so that a remote store can fetch their files meanwhile."""
        fetch_ahead(self, steps)

    def build(
        self, plan: BatchPlan, allocate: Allocate = np.empty, reading: Reading = lambda path: None
    ) -> tuple[Data, Receipt]:
        draft = Draft(self.fields, plan, self.context, plan.slots(self.rank, self.world_size), allocate)
        damaged: Damaged = {}
        for rows in self._reads(draft):
            try:
                self._fill(draft, rows, reading)
            except BadFile:
                damaged |= self._fill_one_by_one(draft, rows, reading)

        replaced, dropped = (damaged, {}) if self.replace_damaged else ({}, damaged)
        for row, clip in replaced.items():
            self._substitute(draft, row, clip, reading)
        draft.drop(list(dropped))
        arrays, receipt = draft.finish(self.rank, self.flipped_labels)
        receipt.replaced, receipt.dropped = replaced, list(dropped.values())
        return arrays if len(arrays) > 1 else arrays["inputs"], receipt

    def _reads(self, draft: Draft) -> Iterable[Ints]:
        """The rows that each read serves."""
        return np.arange(len(draft.items))[:, None] if self.catalog.reader.by_clip else draft.rows_by_item()

    def _fill(self, draft: Draft, rows: Ints, reading: Reading) -> None:
        """Fills these rows, which are of one item."""
        item = int(draft.items[rows[0]])
        wanted, picks = draft.gather(rows)
        room = self.room(item)
        if len(wanted) <= room:
            draft.fill(rows, self.read(item, wanted, reading), picks)
        elif len(rows) > 1 and len(np.unique(picks[0])) <= room:
            for half in np.array_split(rows, 2):
                BatchBuilder._fill(self, draft, half, reading)
        else:
            pieces = Pieces(lambda numbers: self.read(item, numbers, reading), wanted, max(room // 2, 1))
            data = InPieces(pieces, np.arange(len(wanted)), self.catalog.layout(item).shape)
            draft.fill(rows, Frames(data, wanted, pieces.counts), picks)

    def room(self, item: int) -> int:
        """How many of the item's frames may be held at once. Only those that are to be resized can come in pieces."""
        if not self.collate.makes_pictures or self.catalog.reader.by_clip:
            return sys.maxsize
        return max(MOST_HELD // self.catalog.layout(item).itemsize, 1)

    def _fill_one_by_one(self, draft: Draft, rows: Ints, reading: Reading) -> Damaged:
        """Each clip is judged alone, so that its fate does not depend on how the ranks share the batch."""
        damaged = {}
        for row in rows.tolist():
            try:
                self._fill(draft, np.array([row]), reading)
            except BadFile as error:
                damaged[row] = draft.describe(row) | {"reason": error.reason}
        return damaged

    def _substitute(self, draft: Draft, row: int, clip: dict[str, Any], reading: Reading) -> None:
        for attempt in range(SUBSTITUTE_ATTEMPTS):
            draft.substitute(row, self.schedule.substitute(draft.plan.step, clip["slot"], attempt))
            try:
                self._fill(draft, np.array([row]), reading)
                return
            except BadFile:
                continue
        raise UserError(f"{clip['path']}: {clip['reason']}, and so it is with every substitute.")

    def read(self, item: int, frames: Ints, reading: Reading = lambda path: None) -> Frames:
        """Sorted, distinct frames of one item, whose file must still be the one that was indexed."""
        catalog, item = self.catalog.owner(item)
        path, stored = catalog.root / catalog.path(item), catalog.stored(item)
        reading(str(path))
        try:
            untouched = catalog.reader.untouched(path, stored.stamp)
            same = untouched or catalog.reader.fingerprint(path) == stored.fingerprint
        except (BadFile, OSError) as error:
            raise_if_passing(path, error)
            same = False
        if not same:
            raise changed(path)
        if self.cache and untouched:
            found = self.cache.read(catalog, item, frames, lambda: self._still_filling(str(path), reading))
        else:
            found = catalog.reader.read(path, stored.index, frames)
        return catalog.reader.finish(path, found)

    def _still_filling(self, path: str, reading: Reading) -> None:
        """A long video can take minutes to cache. A job that must stop reads only its clip."""
        reading(path)
        if self.stopping is not None and self.stopping.value:
            raise InterruptedError
