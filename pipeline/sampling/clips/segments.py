"""`clip=segments`."""

from typing import Literal

import numpy as np

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip, FrameCount
from pipeline.seeding import Ints


class Segments(Clip):
    """One frame from each of `frames` equal parts of the item, at the same place in each part."""

    spans_item = True

    frames: FrameCount = 8  # the frames in a clip, at most a million
    # With `keyframes`, each frame is replaced by the nearest keyframe in its part, if the part has one. That is many
    # times quicker to read from long videos, but the frames are less evenly spaced, and an item has fewer different
    # clips.
    snap: Literal["keyframes"] | None = None

    @property
    def longest(self) -> int:
        return self.frames

    @property
    def how_to_take(self) -> str:
        snapped = " Training took the part's nearest keyframe, if it had one." if self.snap else ""
        return f"Cut the video into `frames` equal parts, and take the frame at the same place in each.{snapped}"

    def with_frames(self, frames: int) -> Clip:
        return self.model_copy(update={"frames": frames})

    def start_counts(self, catalog: Catalog) -> Ints:
        return np.where(catalog.lengths < self.frames, 0, -(-catalog.lengths // self.frames))

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        # 10 frames in 4 parts have bounds 0, 3, 5, 8, 10. No part is larger than the first.
        bounds = -(-np.maximum(catalog.lengths[items, None], self.frames) * np.arange(self.frames + 1) // self.frames)
        sizes = np.diff(bounds)
        offsets = bounds[:, :-1] + starts[:, None] * sizes // sizes[:, :1]
        for row, item in enumerate(items.tolist() if self.snap else ()):
            keyframes = catalog.owner(item)[0].reader.keyframe_numbers(catalog.stored(item).index)
            offsets[row] = _snapped(offsets[row], bounds[row], keyframes - catalog.firsts[item])
        return offsets


def _snapped(usual: Ints, bounds: Ints, keyframes: Ints) -> Ints:
    """Moves each frame to the nearest keyframe in its part, if the part has one.

    With the bounds 0, 10, 20 and the keyframes 0, 7, 21, the frames 5 and 15 become 7 and 15.
    """
    if not len(keyframes):
        return usual
    following = keyframes.searchsorted(usual)
    nearby = keyframes.take([following - 1, following], mode="clip")  # [2, T]: the one before, and the one after
    is_in_part = (bounds[:-1] <= nearby) & (nearby < bounds[1:])
    nearest = np.where(is_in_part, abs(nearby - usual), np.inf).argmin(axis=0)
    return np.where(is_in_part.any(axis=0), nearest.choose(nearby), usual)
