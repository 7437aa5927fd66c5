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
    """Takes evenly spaced frames. All clips of a batch have one length, which changes from batch to batch.

    Validation takes the longest length. With `sampler=buckets`, each item gets the longest that it has room for.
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
        return [Dense(frames=self._choices[choice], stride=self.stride, short=self.short) for choice in used], choices

    @property
    def least_gap(self) -> int:
        return self.stride

    def start_counts(self, catalog: Catalog) -> Ints:
        return self.validation().start_counts(catalog)

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        steps = np.arange(self._length(seed, step)) * self.stride
        # The sampler sees only one start in an item that is too short for the longest clip. This step's clip may fit in
        # several places, so such an item gets a random start.
        room = np.maximum(catalog.lengths[items] - steps[-1], 1)
        anywhere = mix(derive(seed, "start", step), np.arange(len(items))) % room
        fits_longest = catalog.lengths[items] > (self.longest - 1) * self.stride
        return np.where(fits_longest, starts, anywhere)[:, None] + steps

    def _length(self, seed: int, step: int) -> int:
        """Returns this step's clip length, which differs from the last step's if there is a choice.

        Even steps draw freely, and odd steps avoid both neighbours' lengths, so no step needs the history.
        """
        lengths = list(self._choices)
        if len(lengths) < 3:
            return lengths[step % len(lengths)]
        if step % 2:
            neighbours = self._length(seed, step - 1), self._length(seed, step + 1)
            lengths = [length for length in lengths if length not in neighbours]
        return lengths[derive(seed, "length", step) % len(lengths)]

    def validation(self) -> Clip:
        return Dense(frames=self.longest, stride=self.stride, short=self.short)
