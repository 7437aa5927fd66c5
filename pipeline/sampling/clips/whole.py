"""`clip=whole`: whole items, each with its last frame repeated up to the length of the batch's longest."""

from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.seeding import Ints

BUCKET_RATIO = 1.2  # a bucket's longest item over its shortest; padding then wastes under a tenth
Count = Annotated[int, Field(ge=1, le=10_000_000)]


class Whole(Clip):
    """Each item whole, padded to the batch's longest. `batch["lengths"]` says how many of its frames are real."""

    stride: Count = 1  # takes every n-th frame
    # The most frames in a clip. A longer item gives clips of this length. Set it for long videos: a worker holds only
    # about 0.5 GB of frames at full size, and reads a longer clip in pieces, but the batch and the model's memory grow
    # with the length.
    max_frames: Count | None = None

    def fitted(self, catalog: Catalog) -> Clip:
        return self.model_copy(update={"max_frames": int(self._frames(catalog.lengths).max())})

    def _frames(self, lengths: Ints) -> Ints:
        frames = -(-lengths // self.stride)
        return np.minimum(frames, self.max_frames) if self.max_frames else frames

    @property
    def longest(self) -> int:
        return self.max_frames or 1

    @property
    def least_gap(self) -> int:
        return self.stride

    def start_counts(self, catalog: Catalog) -> Ints:
        return catalog.lengths - (self._frames(catalog.lengths) - 1) * self.stride

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        return starts[:, None] + np.arange(self._frames(catalog.lengths[items]).max()) * self.stride

    def options(self, catalog: Catalog) -> tuple[list[Clip], Ints]:
        frames = self._frames(catalog.lengths)
        kinds = (np.log(frames) / np.log(BUCKET_RATIO)).astype(np.int64)
        longest = np.zeros(kinds.max() + 1, np.int64)
        np.maximum.at(longest, kinds, frames)
        used = np.flatnonzero(longest)
        return [self.model_copy(update={"max_frames": int(longest[kind])}) for kind in used], used.searchsorted(kinds)
