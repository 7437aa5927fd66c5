"""The shape of a clip: how many starts an item offers, and which frames follow from a start."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from pipeline.common.clock import TOLERANCE, final_spacing
from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.seeding import Ints, derive, mix
from pipeline.settings import Settings

# Far beyond any use, and small enough that no frame number overflows.
FrameCount = Annotated[int, Field(gt=0, le=1_000_000)]
Stride = Annotated[int, Field(gt=0, le=1_000_000_000)]
Rate = Annotated[float, Field(ge=1e-6, le=1_000_000)]


class Clip(Settings):
    short: Literal["repeat_last", "loop", "skip", "error"] = "repeat_last"  # for an item shorter than the clip

    @property
    def longest(self) -> int:
        """The most frames that a clip can have."""
        raise NotImplementedError

    def start_counts(self, catalog: Catalog) -> Ints:
        """How many different clips each item offers: 0 or less if it is too short for one."""
        raise NotImplementedError

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        """`[B, T]` frames, counted from each item's first. Those past its end are left to the `short` policy."""
        raise NotImplementedError

    def validation(self) -> "Clip":
        return self

    def fitted(self, catalog: Catalog) -> "Clip":
        """For a clip whose `longest` depends on the items."""
        return self

    def options(self, catalog: Catalog) -> tuple[list["Clip"], Ints]:
        """For buckets: the kinds of clip that items may be sorted into, and each item's kind."""
        return [self], np.zeros(len(catalog), np.int64)


class Dense(Clip):
    """`frames` frames, either `stride` frames or 1 / `fps` seconds apart."""

    frames: FrameCount = 8
    stride: Stride = 1
    fps: Rate | None = None

    @model_validator(mode="after")
    def _one_spacing(self) -> Self:
        if self.fps and self.stride != 1:
            raise ValueError("stride and fps both set the spacing. Set clip.fps=null or clip.stride=1")
        return self

    @property
    def longest(self) -> int:
        return self.frames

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
    """The frame on screen at each time. Past the last frame, the numbers run on as the last few did."""
    spacing = final_spacing(times, rate)
    beyond = np.rint(np.maximum(wanted - times[-1], 0) / spacing).astype(np.int64)
    return np.searchsorted(times, wanted + min(TOLERANCE, spacing / 4), side="right") - 1 + beyond


class Variable(Clip):
    """One length for a whole batch, and another for the next."""

    min_frames: FrameCount = 4
    max_frames: FrameCount = 12
    stride: Stride = 1
    lengths: Annotated[list[FrameCount], Field(min_length=1)] | None = None  # only these, in place of the range

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_frames > self.max_frames:
            raise ValueError(f"min_frames ({self.min_frames}) must not be above max_frames ({self.max_frames})")
        return self

    @property
    def longest(self) -> int:
        return self._choices[-1]

    @property
    def _choices(self) -> Sequence[int]:
        return sorted(set(self.lengths)) if self.lengths else range(self.min_frames, self.max_frames + 1)

    def options(self, catalog: Catalog) -> tuple[list[Clip], Ints]:
        """Each item gets the longest clip that it has room for."""
        spans = (np.array(self._choices) - 1) * self.stride + 1
        used, choices = np.unique(np.searchsorted(spans[1:], catalog.lengths, side="right"), return_inverse=True)
        return [Dense(frames=self._choices[each], stride=self.stride, short=self.short) for each in used], choices

    def start_counts(self, catalog: Catalog) -> Ints:
        return self.validation().start_counts(catalog)

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        steps = np.arange(self._length(seed, step)) * self.stride
        # An item too short for the longest clip has one start to the sampler, but may have room for this clip.
        room = np.maximum(catalog.lengths[items] - steps[-1], 1)
        anywhere = mix(derive(seed, "start", step), np.arange(len(items))) % room
        fits_longest = catalog.lengths[items] > (self.longest - 1) * self.stride
        return np.where(fits_longest, starts, anywhere)[:, None] + steps

    def _length(self, seed: int, step: int) -> int:
        """Even steps draw freely and odd steps avoid their neighbours, so no step needs the history."""
        lengths = list(self._choices)
        if len(lengths) < 3:
            return lengths[step % len(lengths)]
        if step % 2:
            neighbours = self._length(seed, step - 1), self._length(seed, step + 1)
            lengths = [length for length in lengths if length not in neighbours]
        return lengths[derive(seed, "length", step) % len(lengths)]

    def validation(self) -> Clip:
        return Dense(frames=self.longest, stride=self.stride, short=self.short)


class Segments(Clip):
    """One frame from each of `frames` equal parts of the item, at the same place in each part."""

    frames: FrameCount = 8

    @property
    def longest(self) -> int:
        return self.frames

    def start_counts(self, catalog: Catalog) -> Ints:
        return np.where(catalog.lengths < self.frames, 0, -(-catalog.lengths // self.frames))

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        # 10 frames in 4 parts have bounds 0, 3, 5, 8, 10. The first part is never the smaller kind.
        bounds = -(-np.maximum(catalog.lengths[items, None], self.frames) * np.arange(self.frames + 1) // self.frames)
        sizes = np.diff(bounds)
        return bounds[:, :-1] + starts[:, None] * sizes // sizes[:, :1]
