"""A collate function copies clips into the batch, and reports what it drew on the way."""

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

    seed: int  # of the global batch
    slot: int  # of this clip in the global batch
    first_shape: tuple[int, ...]  # of a frame of the global batch's first clip

    def at(self, row: int) -> "Draw":
        """That of the clip so many rows further on."""
        return self._replace(slot=self.slot + row)

    def for_batch(self, purpose: str) -> random.Random:
        """A generator that gives all clips of the global batch the same numbers."""
        return random.Random(derive(self.seed, purpose))

    def for_clip(self, purpose: str) -> random.Random:
        """A generator that gives each clip numbers of its own."""
        return random.Random(derive(self.seed, purpose, self.slot))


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
    """These frames, which stay lazy if they are."""
    return data.pick(numbers) if isinstance(data, LazyFrames) else [data[i] for i in numbers]


class Collate(Settings):
    """Turns a clip's frames into a row of the batch. Most subclasses build on `Crop`."""

    makes_pictures: ClassVar[bool] = False  # whether it delivers uint8 [3, H, W] and reports a box, for drawing

    @property
    def delivered_size(self) -> Size | None:
        """None if frames stay as they are."""
        return None

    @property
    def may_flip(self) -> bool:
        return False

    def moving_transform(self) -> str | None:
        """The name of something that it applies, which may move pixels away from where `plan_geometry` says."""
        return None

    def diagnose(self) -> list[Diagnostic]:
        """Says what a user should know about these settings."""
        return []

    def layout(self, frame: np.dtype) -> np.dtype:
        """The dtype and shape of a delivered frame, given the reader's."""
        return frame

    def plan_geometry(self, full_size: Size, read_size: Size, draw: Draw) -> Geometry | None:
        """Where the clip of this draw will come from. None if this collate function cannot say."""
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
        """The class that each class becomes when its clip is flipped."""
        return list(range(len(classes)))

    def with_size(self, size: tuple[int, int]) -> "Collate":
        """A copy that delivers this height and width, for a bucket."""
        raise UserError("This collate function cannot change its size, as buckets need. Set sampler.area_of=null.")

    def with_crops(self, crops: int) -> "Collate | None":
        """A copy that gives successive slots this many different crops of a clip, or None if it has only one."""
        return None

    def validation(self) -> "Collate":
        return self
