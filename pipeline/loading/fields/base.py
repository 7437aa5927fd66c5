"""A batch is named fields. Each is planned before anything is read, and filled from the frames that it asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.common.digests import row_digests, value_bytes
from pipeline.loading.collate.base import Collate, Draw, Drawn
from pipeline.plans import BatchPlan
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints
from pipeline.settings import Settings


class Context(NamedTuple):
    """What a field may depend on, besides the plan."""

    catalog: Catalog
    schedule: Schedule
    collate: Collate
    frame: np.dtype  # of one frame, as the collate function delivers it

    def at(self, step: int) -> "Context":
        """With the height and width that the schedule gives this step, if it gives any."""
        if not (size := self.schedule.order.shape(step).size):
            return self
        collate = self.collate.with_size(size)
        return self._replace(collate=collate, frame=collate.layout(self.catalog.layout(0)))


class Request(NamedTuple):
    """What a field needs for the clips of a plan."""

    layout: np.dtype  # of one clip's value
    frames: Ints | None = None  # [B, T] frames to read, counted from the start of each file
    padded: np.ndarray | bool = False  # [B], whether the item was too short for those


class ItemClips(NamedTuple):
    """The clips that one item has in a batch. Clip i goes to `rows[i]`, and its frames are `data[picks[i]]`."""

    item: int
    rows: Ints
    data: Sequence[np.ndarray] | np.ndarray
    picks: Ints
    input_frames: Ints  # the frame numbers of each clip's inputs
    first: Draw  # of row 0


class Field(Settings):
    def plan(self, plan: BatchPlan, context: Context) -> Request:
        """Must give the same answer wherever it is asked. Take any randomness from `plan.seed`."""
        raise NotImplementedError

    def fill(self, frames: Sequence[np.ndarray], out: np.ndarray, draw: Draw) -> None:
        """Writes one clip's value into `out`. The frames are those requested, and must not be changed."""
        raise NotImplementedError

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        """Fills the rows of one item, and returns the box of each row that has one."""
        for row, picks in zip(clips.rows.tolist(), clips.picks.tolist()):
            self.fill([clips.data[i] for i in picks], out[row, ...], clips.first._replace(slot=clips.first.slot + row))
        return {}

    def flip(self, out: np.ndarray, rows: Ints, classes: Ints) -> None:
        """The inputs of these rows are flipped, so that class c has become `classes[c]`."""

    def digests(self, out: np.ndarray) -> np.ndarray:
        if out.dtype == object:
            return row_digests([np.frombuffer(value_bytes(value), np.uint8) for value in out])
        return row_digests(out)

    def reach(self, clip: Clip) -> Clip:
        """The clip that an item must have room for, if this field looks past the inputs."""
        return clip

    def validation(self) -> "Field":
        return self
