"""`clip=dense` and `clip=row`."""

from typing import Self

import numpy as np
from pydantic import model_validator

from pipeline.common.clock import TOLERANCE, final_spacing
from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip, FrameCount, Rate, Stride
from pipeline.seeding import Ints


class Dense(Clip):
    """Evenly spaced frames, `stride` frames or 1 / `fps` seconds apart. A pretrained model sets the defaults."""

    is_dense = True

    frames: FrameCount = 8  # the frames in a clip, at most a million
    stride: Stride = 1  # takes every n-th frame, where n is at most a billion
    # Frames a second by the video's own clock, from 0.000001 to a million, in place of `stride`.
    fps: Rate | None = None

    @model_validator(mode="after")
    def _one_spacing(self) -> Self:
        if self.fps and self.stride != 1:
            raise ValueError("stride and fps both set the spacing. Set clip.fps=null or clip.stride=1")
        return self

    @property
    def longest(self) -> int:
        return self.frames

    @property
    def least_gap(self) -> int:
        return self.stride

    @property
    def how_to_take(self) -> str:
        return f"Take `frames` frames, {'1 / `fps` seconds' if self.fps else '`stride` frames'} apart."

    def with_frames(self, frames: int) -> Clip:
        return self.model_copy(update={"frames": frames})

    def start_counts(self, catalog: Catalog) -> Ints:
        if not self.fps:
            # 16 frames at stride 4 span 61 frames, so a 300-frame video has starts 0..239.
            return catalog.lengths - (self.frames - 1) * self.stride
        if not catalog.rates.all():
            raise UserError("clip.fps needs timestamps, and these items have none. Set clip.fps=null.")
        seconds = (self.frames - 1) / self.fps
        counts = catalog.lengths - np.rint(seconds * catalog.rates).astype(np.int64)
        for item in np.flatnonzero(catalog.irregular).tolist():
            times = catalog.times(item)
            counts[item] = (on_screen(times, catalog.rates[item], times + seconds) < len(times)).sum()
        return counts

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        if not self.fps:
            return starts[:, None] + np.arange(self.frames) * self.stride
        seconds = np.arange(self.frames) / self.fps
        offsets = starts[:, None] + np.rint(seconds * catalog.rates[items, None]).astype(np.int64)
        for row in np.flatnonzero(catalog.irregular[items]):
            times = catalog.times(items[row])
            offsets[row] = on_screen(times, catalog.rates[items[row]], times[starts[row]] + seconds)
            offsets[row, 0] = starts[row]  # even if the next frame has the same time
        return offsets


def on_screen(times: np.ndarray, rate: float, wanted: np.ndarray) -> Ints:
    """Returns the frame on screen at each wanted time. Past the end, numbers continue at the last frames' spacing."""
    spacing = final_spacing(times, rate)
    beyond = np.rint(np.maximum(wanted - times[-1], 0) / spacing).astype(np.int64)
    return np.searchsorted(times, wanted + min(TOLERANCE, spacing / 4), side="right") - 1 + beyond
