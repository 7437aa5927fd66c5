"""A collate function copies clips into the batch, and reports the crop and flip that it chose for each."""

import random
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from pipeline.errors import Diagnostic, UserError
from pipeline.plans import Geometry, Size
from pipeline.records import LazyFrames
from pipeline.seeding import Ints, derive
from pipeline.settings import Settings


class Draw(NamedTuple):
    """All that a collate function's randomness may depend on. Anything else would differ between runs."""

    seed: int  # the global batch's seed
    slot: int  # this clip's position in the global batch
    first_shape: tuple[int, ...]  # the shape of a frame of the global batch's first clip
    visits: Ints | None = None  # with lanes, each slot's visit to an item. `seed` is then the same at every step.

    def at(self, row: int) -> "Draw":
        """Returns the draw of the clip that is `row` rows after this one."""
        return self._replace(slot=self.slot + row)

    def for_batch(self, purpose: str) -> random.Random:
        """Returns a random generator that gives the same numbers for all clips of the global batch.

        With `sampler=lanes`, both generators give the same numbers for all the clips that a lane takes of one item.
        """
        return random.Random(derive(self.seed, purpose)) if self.visits is None else self.for_clip(purpose)

    def for_clip(self, purpose: str) -> random.Random:
        """Returns a random generator that gives different numbers for each clip."""
        return random.Random(
            derive(self.seed, purpose, self.slot if self.visits is None else int(self.visits[self.slot]))
        )


Planned = Callable[[int], Geometry | None]  # gives the geometry of a row


class Picked(NamedTuple):
    """One item's clips. Clip i goes to row `rows[i]` of the batch, and its frames are `data[picks[i]]`."""

    data: Sequence[np.ndarray] | np.ndarray
    picks: Ints
    rows: Ints
    first: Draw  # the draw of the batch's row 0
    geometry: Planned


class Drawn(NamedTuple):
    """The box and the flip that a clip was given. The mapping log records them."""

    crop: tuple[int, int, int, int]  # top, left, height, width
    flip: bool = False


def picked(data: Sequence[np.ndarray] | np.ndarray, numbers: list[int]) -> Sequence[np.ndarray]:
    """Returns the frames at these indices. Lazy frames stay lazy."""
    return data.pick(numbers) if isinstance(data, LazyFrames) else [data[i] for i in numbers]


class Collate(Settings):
    """Turns a clip's frames into a row of the batch. Most subclasses build on `Crop`."""

    makes_pictures: ClassVar[bool] = False  # whether it delivers uint8 [3, H, W] and reports a box, for drawing

    @property
    def delivered_size(self) -> Size | None:
        """The height and width of the delivered frames, or None if frames keep their size."""
        return None

    @property
    def may_flip(self) -> bool:
        return False

    def moving_transform(self) -> str | None:
        """Returns the name of any transform that may move pixels away from where `plan_geometry` puts them."""
        return None

    def diagnose(self) -> list[Diagnostic]:
        """Says what a user should know about these settings."""
        return []

    def layout(self, frame: np.dtype) -> np.dtype:
        """Returns the dtype and shape of a delivered frame, given those of the reader's frame."""
        return frame

    def plan_geometry(self, full_size: Size, read_size: Size, draw: Draw) -> Geometry | None:
        """Returns the geometry of the clip with this draw, or None if this collate function cannot plan one."""
        return None

    def render(self, clips: Picked, out: np.ndarray) -> dict[int, Drawn]:
        """Fills the rows of one item's clips, and returns the box of each row that has one."""
        drawn = {}
        for row, numbers in zip(clips.rows.tolist(), clips.picks.tolist()):
            if result := self.copy_clip(picked(clips.data, numbers), out[row], clips.first.at(row)):
                drawn[row] = result
        return drawn

    def copy_clip(self, frames: Sequence[np.ndarray], out: np.ndarray, draw: Draw) -> Drawn | None:
        """Fills `out`, which is `[T, ...]`. The frames are shared, and must not be changed."""
        raise NotImplementedError

    def flipped_labels(self, classes: list[str]) -> list[int]:
        """Returns the class that each class becomes when its clip is flipped."""
        return list(range(len(classes)))

    def with_size(self, size: tuple[int, int]) -> "Collate":
        """Returns a copy that delivers this height and width, for a bucket or a curriculum."""
        raise UserError(
            "This collate function cannot change its size. With buckets, set sampler.area_of=null. "
            "With a curriculum, leave the size out of its stages."
        )

    def with_crops(self, crops: int) -> "Collate | None":
        """Returns a copy that gives successive slots `crops` different crops of a clip.

        Returns None if this collate function has only one crop.
        """
        return None

    def validation(self) -> "Collate":
        return self
