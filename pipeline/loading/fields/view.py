"""What a field receives: a `ClipView` in `value`, or the `Context` and an item's clips in `fill_item`."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.clock import frame_times
from pipeline.errors import UserError
from pipeline.loading.augment.base import Augment
from pipeline.loading.collate.base import Collate, Draw, Planned, picked
from pipeline.plans import NO_LABEL, Geometry, Size
from pipeline.records import Catalog
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints


class Context(NamedTuple):
    """What a field may depend on, besides the plan."""

    catalog: Catalog
    schedule: Schedule
    collate: Collate
    frame: np.dtype  # the layout of one frame, as the collate function delivers it
    augment: Augment = Augment()

    def at(self, step: int) -> "Context":
        """Returns the context for this step, with the step's own height and width if the schedule gives it any."""
        size = self.schedule.order.shape(step).size
        if not size:
            return self
        collate = self.collate.with_size(size)
        return self._replace(collate=collate, frame=collate.layout(self.catalog.layout(0)))

    def geometry(self, item: int, draw: Draw) -> Geometry | None:
        """Returns a clip's geometry, or None if it has none.

        It needs only the plan and the index, and reads no frames.
        """
        catalog, item = self.catalog.owner(item)
        index = catalog.stored(item).index
        shape = catalog.reader.layout(index).shape
        if len(shape) < 2:
            return None
        height, width = catalog.reader.full_size(index)
        geometry = self.collate.plan_geometry((height, width), (shape[0], shape[1]), draw)
        if geometry and self.augment.is_on:
            return geometry._replace(warp=self.augment.warp_of(self.delivered_size, draw))
        return geometry

    @property
    def delivered_size(self) -> Size:
        height, width = self.frame.shape[1:] if self.collate.makes_pictures else (*self.frame.shape, 1, 1)[:2]
        return height, width

    def require_geometry(self) -> None:
        if name := self.collate.moving_transform():
            raise UserError(
                f"collate.transforms: {name} may move pixels, and a field's marks could not follow. Take it out, and "
                "use collate.flip, augment.degrees, augment.shift or augment.rand_operations."
            )


class ItemClips(NamedTuple):
    """The clips that one item has in a batch. Clip i goes to `rows[i]`, and its frames are `data[picks[i]]`."""

    item: int
    rows: Ints
    data: Sequence[np.ndarray] | np.ndarray
    picks: Ints  # indices into `data` of the frames that this field asked for
    input_frames: Ints  # the numbers of each clip's planned frames
    first: Draw  # the draw of the batch's row 0
    planned_picks: Ints  # indices into `data` of the planned frames
    geometry: Planned


class ColumnValues(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise UserError(f'A field reads the column "{name}". Give its class the line: reads_columns = ("{name}",)')


class ClipView:
    """All that a field may know of one clip."""

    def __init__(self, context: Context, clips: ItemClips, number: int) -> None:
        self._context = context
        self._catalog = context.catalog
        self._clips = clips
        self._number = number
        self._row = int(clips.rows[number])

    @property
    def item(self) -> int:
        """The item's number within its split."""
        return self._clips.item

    @property
    def path(self) -> str:
        """The item's path under `data.root`."""
        return self._catalog.path(self.item)

    @property
    def label(self) -> str | None:
        """The name of the item's class, before any flip, or `None`."""
        label = self._catalog.labels[self.item]
        return None if label == NO_LABEL else self._catalog.classes[label]

    @property
    def columns(self) -> dict[str, Any]:
        """The item's value in each kept column of the table: a number, a text or a list."""
        items = np.array([self.item])
        return ColumnValues({name: column[items][0] for name, column in self._catalog.columns.items()})

    @property
    def frames(self) -> Sequence[np.ndarray]:
        """The clip's whole frames before any crop: for video, each uint8 `[H, W, 3]`.

        `data.short_side` has already shrunk them. They are shared, and must not be changed.
        """
        return picked(self._clips.data, self._clips.planned_picks[self._number].tolist())

    @property
    def numbers(self) -> Ints:
        """Each frame's number, counted from the start of the file."""
        return self._clips.input_frames[self._number]

    @property
    def times(self) -> np.ndarray:
        """When a player shows each frame, in seconds."""
        index = self._catalog.stored(self.item).index
        if not index.rate:
            raise UserError(f"A field asks for times, and {self.path} has none. For descriptors, set data.fps.")
        return frame_times(index, self.numbers)

    @property
    def geometry(self) -> Geometry:
        """The map from the frame at full size to the delivered one, through any crop, flip, padding and warp."""
        self._context.require_geometry()
        geometry = self._clips.geometry(self._row)
        if geometry is None:
            raise UserError(
                "A field asks for the geometry, and this collate function or this data has none. "
                "A crop of your own needs the method `box`, and `place_box` if it has its own `resize`."
            )
        return geometry

    def random(self, purpose: str) -> random.Random:
        """Returns a generator with the same numbers for this clip and purpose, in any worker and in a replay."""
        draw = self._clips.first.at(self._row)
        return draw.for_clip(f"field {purpose}" if draw.visits is None else f"field {purpose} {self.numbers[0]}")
