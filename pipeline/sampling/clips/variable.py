"""`clip=variable`."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip, FrameCount, Stride
from pipeline.sampling.clips.dense import Dense
from pipeline.seeding import Ints, derive, mix


class Variable(Clip):
    """Evenly spaced frames, with one length for a whole batch and another for the next. Validation takes the longest,
    except with `sampler=buckets`, where each item gets the longest that it has room for.
    """

    min_frames: FrameCount = 4  # the frames in the shortest clip
    max_frames: FrameCount = 12  # the frames in the longest clip, at most a million
    stride: Stride = 1  # takes every n-th frame, where n is at most a billion
    # The only lengths allowed, such as `[17,33,49]`, in place of the range.
    lengths: Annotated[list[FrameCount], Field(min_length=1)] | None = None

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

    @property
    def least_gap(self) -> int:
        return self.stride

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
