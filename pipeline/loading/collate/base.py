"""A collate function copies clips into the batch, and reports what it drew on the way."""

import random
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from pipeline.errors import UserError
from pipeline.records import LazyFrames
from pipeline.seeding import Ints, derive
from pipeline.settings import Settings


class Draw(NamedTuple):
    """All that a collate function's randomness may depend on. Anything else would differ between runs."""

    seed: int  # of the global batch
    slot: int  # of this clip in the global batch
    first_shape: tuple[int, ...]  # of a frame of the global batch's first clip

    def for_batch(self, purpose: str) -> random.Random:
        return random.Random(derive(self.seed, purpose))

    def for_clip(self, purpose: str) -> random.Random:
        return random.Random(derive(self.seed, purpose, self.slot))


class Drawn(NamedTuple):
    crop: tuple[int, int, int, int]  # top, left, height, width
    flip: bool = False


def picked(data: Sequence[np.ndarray] | np.ndarray, numbers: list[int]) -> Sequence[np.ndarray]:
    """These frames, which stay lazy if they are."""
    return data.pick(numbers) if isinstance(data, LazyFrames) else [data[i] for i in numbers]


class Collate(Settings):
    makes_pictures: ClassVar[bool] = False  # whether it delivers uint8 [3, H, W] and reports a box, for drawing

    def layout(self, frame: np.dtype) -> np.dtype:
        """The dtype and shape of a delivered frame, given the reader's."""
        return frame

    def copy_clip(self, frames: Sequence[np.ndarray], out: np.ndarray, draw: Draw) -> Drawn | None:
        """Fills `out`, which is `[T, ...]`. The frames are shared, and must not be changed."""
        raise NotImplementedError

    def copy_clips(
        self, data: Sequence[np.ndarray] | np.ndarray, picks: Ints, out: np.ndarray, rows: Ints, first: Draw
    ) -> dict[int, Drawn]:
        """Copies one item's clips: `out[rows[i]]` gets the frames `data[picks[i]]`. `first` is the draw of row 0."""
        drawn = {}
        for row, numbers in zip(rows.tolist(), picks.tolist()):
            if result := self.copy_clip(picked(data, numbers), out[row], first._replace(slot=first.slot + row)):
                drawn[row] = result
        return drawn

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
