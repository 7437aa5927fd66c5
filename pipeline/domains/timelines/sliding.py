"""Slides a trained network over one file, holding only a few windows at a time.

The builder and the schedule are those of that file alone, so their first step has the shape of its bucket, if any.
"""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
from torch import Tensor

from pipeline.errors import BadFile
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.filler import Filler
from pipeline.loading.reads import ReadCallback, Reads, unwatched
from pipeline.plans import BatchPlan
from pipeline.records import Catalog, Frames
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.sliding import spread_windows, window_starts
from pipeline.seeding import Ints

MOST_WINDOWS = 8  # in a batch, because their frames are held at full size
Measure = Callable[[Batch], dict[str, Tensor]]  # the task's values for each clip


def window_frames(schedule: Schedule, step: float | None, spread_over: int) -> Ints:
    """`[N, T]` frames. A clip that has no spacing of its own is spread over `spread_over` frames."""
    catalog = schedule.catalog
    clip = schedule.clip_at(0)
    if not clip.is_dense:
        return spread_windows(catalog, 0, clip, spread_over, step)
    starts = window_starts(catalog, 0, cast(Dense, clip), max(int(schedule.start_counts[0]), 1), step)
    return schedule.frames(clip, np.zeros_like(starts), starts, 0)[0]


def window_scores(measure: Measure, builder: BatchBuilder, windows: Ints) -> Iterator[np.ndarray]:
    """The scores of each window, or NaN for one with a damaged frame."""
    filler = Filler(builder.share, OnePass(builder.catalog, np.unique(windows)))
    size = min(builder.schedule.batch_size, MOST_WINDOWS)
    for begin in range(0, len(windows), size):
        frames = windows[begin : begin + size]
        zeros = np.zeros(len(frames), np.int64)
        plan = BatchPlan(step=0, epoch=0, seed=0, items=zeros, frames=frames, padded=zeros > 0, starts=frames[:, 0])
        batch = Batch.of(*builder.build(plan, filler=filler))
        scores = np.full((len(frames), len(builder.catalog.classes)), np.nan)
        if len(batch):
            sound = np.delete(np.arange(len(frames)), [clip["slot"] for clip in batch.receipt.dropped])
            scores[sound] = measure(batch)["scores"].numpy()
        yield from scores


class OnePass(Reads):
    """Serves reads that move from the front of one file to its back, by decoding it once."""

    def __init__(self, catalog: Catalog, wanted: Ints) -> None:
        super().__init__(catalog)
        self.path = catalog.root / catalog.path(0)
        self.wanted = wanted
        self.stream = catalog.reader.one_pass(self.path, catalog.stored(0).index, wanted)
        self.held: dict[int, np.ndarray] = {}
        self.first = 0  # the frames before this one have been let go
        self.reached = -1

    def read(self, item: int, frames: Ints, reading: ReadCallback = unwatched) -> Frames:
        if self.stream is None or frames[0] < self.first or not np.isin(frames, self.wanted).all():
            return super().read(item, frames, reading)
        self.first = int(frames[0])
        self.held = {number: pixels for number, pixels in self.held.items() if number >= self.first}
        while self.reached < frames[-1] and (found := next(self.stream, None)):
            self.reached, pixels = found
            self.held[self.reached] = pixels
        if not self.held.keys() >= set(frames.tolist()):
            raise BadFile(self.path, "a frame is damaged")
        return self.catalog.reader.finish(self.path, Frames([self.held[number] for number in frames.tolist()], frames))
