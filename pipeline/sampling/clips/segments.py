"""`clip=segments`."""

import numpy as np

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip, FrameCount
from pipeline.seeding import Ints


class Segments(Clip):
    """One frame from each of `frames` equal parts of the item, at the same place in each part."""

    spans_item = True

    frames: FrameCount = 8  # the frames in a clip, at most a million

    @property
    def longest(self) -> int:
        return self.frames

    @property
    def how_to_take(self) -> str:
        return "Cut the video into `frames` equal parts, and take the frame at the same place in each."

    def start_counts(self, catalog: Catalog) -> Ints:
        return np.where(catalog.lengths < self.frames, 0, -(-catalog.lengths // self.frames))

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        # 10 frames in 4 parts have bounds 0, 3, 5, 8, 10. The first part is never the smaller kind.
        bounds = -(-np.maximum(catalog.lengths[items, None], self.frames) * np.arange(self.frames + 1) // self.frames)
        sizes = np.diff(bounds)
        return bounds[:, :-1] + starts[:, None] * sizes // sizes[:, :1]
