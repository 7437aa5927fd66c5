"""Turns a plan into a batch and its receipt. This is all that a worker does.

For each item of the batch, and each of its streams: gather the frames that any field wants, read them in one forward
pass, and fill the fields. Then deal with the clips that turned out to be damaged.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.errors import BadFile, Diagnostic, UserError
from pipeline.loading.augment.base import Augment
from pipeline.loading.batch import Arrays, Batch
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.base import Collate
from pipeline.loading.draft import Allocate, Draft, Needs, RankShard
from pipeline.loading.fetch_ahead import fetch_ahead
from pipeline.loading.fields.base import Field
from pipeline.loading.fields.pixels import Pixels
from pipeline.loading.fields.simple import ClassNumber, FromColumn, IsFirst, Slot
from pipeline.loading.fields.stream import stream_fields
from pipeline.loading.fields.view import Context
from pipeline.loading.filler import Filler
from pipeline.loading.reads import ReadCallback, Reads, unwatched
from pipeline.plans import NO_LABEL, BatchPlan, Receipt
from pipeline.records import MAIN, Frames
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints

SUBSTITUTE_ATTEMPTS = 50
Damaged = dict[int, dict[str, Any]]  # by row: the slot, path, frames and reason


class BatchBuilder:
    """Builds one rank's share of each step. A damaged clip is replaced or, unless `replace_damaged`, dropped.

    The batch has the fields "inputs" and "labels", a field for each column and stream of the catalog, and any `fields`.
    """

    def __init__(
        self,
        schedule: Schedule,
        collate: Collate,
        cache: Cache | None = None,
        *,
        fields: Mapping[str, Field] | None = None,
        augment: Augment | None = None,
        rank: int = 0,
        world_size: int = 1,
        replace_damaged: bool = True,
    ) -> None:
        self.schedule = schedule
        self.catalog = schedule.catalog
        self.collate = collate
        self.cache_choice = cache or Cache(enabled=False)
        self.cache = cache if cache and cache.enabled and not self.catalog.reader.by_clip else None
        self.rank = rank
        self.world_size = world_size
        self.replace_damaged = replace_damaged
        self.layout = collate.layout(self.catalog.layout(0))
        self.flipped_labels = np.array([*collate.flipped_labels(self.catalog.classes), NO_LABEL])
        self.context = Context(self.catalog, schedule, collate, self.layout, augment or Augment())
        if self.context.augment.is_on and not collate.makes_pictures:
            raise UserError("augment works on cropped video. Use another collate function, or augment=none.")
        columns = {name: FromColumn(name=name) for name in self.catalog.columns}
        self.fields: dict[str, Field] = {"inputs": Pixels(), "labels": ClassNumber(), **columns}
        self.fields |= stream_fields(self.catalog) | dict(fields or {})
        if schedule.order.lanes:
            if clash := {"is_first", "slot"} & columns.keys():
                raise UserError(f'With sampler=lanes a batch has its own "{min(clash)}". Rename that column.')
            self.fields |= {"is_first": IsFirst(), "slot": Slot()}
        if any(field.follows_pixels for field in self.fields.values()):
            self.context.require_geometry()
        self.share = RankShard(self.fields, self.context, rank, world_size, replace_damaged)
        self.filler = Filler(self.share, Reads(self.catalog, self.cache))

    def changed(self, **changes: Any) -> "BatchBuilder":
        """Returns a new builder with the given keyword arguments changed."""
        options: dict[str, Any] = {"cache": self.cache_choice, "rank": self.rank, "world_size": self.world_size}
        options |= {"fields": self.fields, "augment": self.context.augment, "replace_damaged": self.replace_damaged}
        return BatchBuilder(self.schedule, self.collate, **options | changes)

    def unshared(self) -> "BatchBuilder":
        """Returns a builder of the whole global batch, as if there were only one rank."""
        return self.changed(rank=0, world_size=1)

    def diagnose(self) -> list[Diagnostic]:
        """Gathers what the schedule, the collate function and the fields have to say about these batches."""
        of_fields = [diagnostic for field in self.fields.values() for diagnostic in field.diagnose(self.context)]
        return [*map(Diagnostic, self.schedule.departures), *self.collate.diagnose(), *of_fields]

    def needs(self, plan: BatchPlan) -> Needs:
        return self.share.needs(plan)

    @cached_property
    def field_bytes(self) -> dict[str, int]:
        """The most bytes that each field can take in this rank's share of a batch."""
        most = dict.fromkeys(self.fields, 0)
        for step in self.schedule.order.steps_of_largest_batches():
            clips = -(-self.schedule.batch_length(step) // self.world_size)
            for name, request in self.needs(self.schedule.longest(step)).requests.items():
                most[name] = max(most[name], clips * request.layout.itemsize)
        return most

    @property
    def decoded_bytes(self) -> int:
        """Roughly the most bytes of one clip's full-size frames that a worker holds before it resizes them."""
        item = int(self.catalog.lengths.argmax())
        frames = min(self.schedule.clip.longest, self.filler.room(item))
        return frames * self.catalog.layout(item).itemsize if self.collate.makes_pictures else 0

    def __getitem__(self, step: int) -> Batch:
        """Builds this step's batch in the calling process."""
        return Batch.of(*self.build(self.schedule[step]))

    def expect(self, steps: range) -> None:
        """Starts fetching the files of these steps, if they lie in a remote store."""
        fetch_ahead(self.share, self.cache, steps)

    def read(self, item: int, frames: Ints, reading: ReadCallback = unwatched, stream: str = MAIN) -> Frames:
        """Reads frames of one item. `frames` must be sorted and distinct."""
        return self.filler.read(item, stream, frames, reading)

    def build(
        self,
        plan: BatchPlan,
        allocate: Allocate = np.empty,
        reading: ReadCallback = unwatched,
        filler: Filler | None = None,
    ) -> tuple[Arrays, Receipt]:
        """Builds this rank's arrays and receipt for a plan.

        A different `filler` may produce the same clips more quickly, because it knows which plans will follow.
        """
        filler = filler or self.filler
        draft = Draft(self.share, plan, self.share.slots(plan), allocate)
        damaged: Damaged = {}
        for rows in filler.groups(draft):
            try:
                filler.fill(draft, rows, reading)
            except BadFile:
                damaged |= _fill_one_by_one(filler, draft, rows, reading)
        if self.replace_damaged:
            for row, clip in damaged.items():
                self._substitute(draft, row, clip, reading)
        else:
            draft.drop(list(damaged))
        receipt = draft.finish(self.flipped_labels)
        if self.replace_damaged:
            receipt.replaced = damaged
        else:
            receipt.dropped = list(damaged.values())
        return draft.arrays, receipt

    def _substitute(self, draft: Draft, row: int, clip: dict[str, Any], reading: ReadCallback) -> None:
        for attempt in range(SUBSTITUTE_ATTEMPTS):
            draft.substitute(row, self.schedule.substitute(draft.plan.step, clip["slot"], attempt))
            try:
                self.filler.fill(draft, np.array([row]), reading)
                return
            except BadFile:
                continue
        raise UserError(f"{clip['path']}: {clip['reason']}, and so it is with every substitute.")


def _fill_one_by_one(filler: Filler, draft: Draft, rows: Ints, reading: ReadCallback) -> Damaged:
    """Fills the rows one at a time, and returns the damaged ones.

    Each clip is read alone, so whether it counts as damaged does not depend on how the ranks split the batch.
    """
    damaged = {}
    for row in rows.tolist():
        try:
            filler.fill(draft, np.array([row]), reading)
        except BadFile as error:
            damaged[row] = draft.describe(row) | {"reason": error.reason}
    return damaged
