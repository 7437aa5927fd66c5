"""`clip=history`."""

import numpy as np

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip, FrameCount, Stride
from pipeline.seeding import Ints


class History(Clip):
    """The frames that lead up to the current one, as a policy sees them. Any frame of an item can be the current one.
    Frames before the item's start are replaced by its first frame.
    """

    frames: FrameCount = 1  # the frames in a clip, at most a million
    stride: Stride = 1  # takes every n-th frame, where n is at most a billion

    @property
    def longest(self) -> int:
        return self.frames

    @property
    def least_gap(self) -> int:
        return self.stride

    @property
    def how_to_take(self) -> str:
        return "Take `frames` frames, `stride` apart, oldest first. The last is now, when a chunk of actions begins."

    def start_counts(self, catalog: Catalog) -> Ints:
        return catalog.lengths

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        return np.maximum(starts[:, None] - np.arange(self.frames)[::-1] * self.stride, 0)
