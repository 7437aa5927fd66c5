"""Runs a trained network over a catalog. `evaluate`, `predict` and `extract` all use this loop."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from torch import Tensor
from tqdm import tqdm

from pipeline.errors import BadFile
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.filler import Filler
from pipeline.loading.loader.base import Loader
from pipeline.loading.reads import ReadCallback, Reads, unwatched
from pipeline.plans import BatchPlan
from pipeline.records import Catalog, Frames
from pipeline.seeding import Ints
from pipeline.training.runner import Runner

MOST_WINDOWS = 8  # the limit for one batch, because the frames are held at full size


def predict_batches(
    runner: Runner, builder: BatchBuilder, loader: Loader, *, windows: Ints | None = None, progress: str | None = None
) -> Iterator[tuple[Batch, dict[str, Tensor]]]:
    """Yields each batch of one pass of the builder's sampler, with the task's values for its clips.

    `windows`, `[N, T]` frames of the catalog's only item, take the sampler's place. `progress` labels a progress bar.
    """
    opened: AbstractContextManager[Iterable[Batch]]
    if windows is None:
        steps = builder.schedule.steps_per_pass
        opened = loader.open(builder, range(steps))
    else:
        size = min(builder.schedule.batch_size, MOST_WINDOWS)
        steps = -(-len(windows) // size)
        opened = nullcontext(_window_batches(builder, windows, size))
    with opened as batches:
        for batch in tqdm(batches, progress, steps, leave=False, disable=None if progress else True):
            yield batch, runner.measure(batch)


def _window_batches(builder: BatchBuilder, windows: Ints, size: int) -> Iterator[Batch]:
    """Builds the batches in this process, because workers would each have to decode the file from its front."""
    filler = Filler(builder.share, _OnePass(builder.catalog, np.unique(windows)))
    for begin in range(0, len(windows), size):
        frames = windows[begin : begin + size]
        zeros = np.zeros(len(frames), np.int64)
        plan = BatchPlan(step=0, epoch=0, seed=0, items=zeros, frames=frames, padded=zeros > 0, starts=frames[:, 0])
        yield Batch.of(*builder.build(plan, filler=filler))


class _OnePass(Reads):
    """Serves reads that move from the front of one file to its back, by decoding it once."""

    def __init__(self, catalog: Catalog, wanted: Ints) -> None:
        super().__init__(catalog)
        self.path = catalog.root / catalog.path(0)
        self.wanted = wanted
        self.stream = catalog.reader.one_pass(self.path, catalog.stored(0).index, wanted)
        self.held: dict[int, np.ndarray] = {}
        self.first = 0  # the frames before this one have been discarded
        self.reached = -1

    def read(self, item: int, frames: Ints, reading: ReadCallback = unwatched) -> Frames:
        if self.stream is None or frames[0] < self.first or not np.isin(frames, self.wanted).all():
            return super().read(item, frames, reading)
        self.first = int(frames[0])
        self.held = {number: pixels for number, pixels in self.held.items() if number >= self.first}
        while self.reached < frames[-1] and (decoded := next(self.stream, None)):
            self.reached, pixels = decoded
            self.held[self.reached] = pixels
        if not self.held.keys() >= set(frames.tolist()):
            raise BadFile(self.path, "a frame is damaged")
        return self.catalog.reader.finish(self.path, Frames([self.held[number] for number in frames.tolist()], frames))
