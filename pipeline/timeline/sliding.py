"""Slides a trained network over one file, holding only a window of frames and a batch of clips at a time."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from pipeline.errors import BadFile
from pipeline.loading import Batch, BatchBuilder
from pipeline.loading.collate import Draw
from pipeline.plans import NO_LABEL
from pipeline.records import Catalog, Frames
from pipeline.sampling import Dense, Schedule
from pipeline.seeding import Ints
from pipeline.timeline.windows import spread_windows, window_starts
from pipeline.training.learner import Runner
from pipeline.video import VideoReader
from pipeline.video.stream import stream_frames

FRAMES_A_READ = 64  # from a reader that cannot stream


def window_frames(schedule: Schedule, item: int, step: float | None, spread_over: int) -> Ints:
    """`[N, T]` frames. A clip that has no spacing of its own is spread over `spread_over` frames."""
    catalog, clip = schedule.catalog, schedule.clip
    if not isinstance(clip, Dense):
        return spread_windows(catalog, item, clip, spread_over, step)
    starts = window_starts(catalog, item, clip, max(int(schedule.start_counts[item]), 1), step)
    return schedule.frames(clip, np.full(len(starts), item), starts, 0)[0]


def window_scores(runner: Runner, builder: BatchBuilder, item: int, windows: Ints) -> Iterator[np.ndarray]:
    """The scores of each window, or NaN for one with a damaged frame."""
    catalog, size = builder.catalog, builder.schedule.batch_size
    clips, draw = _clips(catalog, item, windows), Draw(0, 0, catalog.layout(item).shape)
    for begin in range(0, len(windows), size):
        inputs = np.zeros((len(windows[begin : begin + size]), windows.shape[1]), builder.layout)
        damaged = []
        for row, frames in enumerate(islice(clips, size)):
            if frames:
                builder.collate.copy_clips(frames, np.arange(len(frames))[None], inputs, np.array([row]), draw)
            else:
                damaged.append(row)
        fields = {"inputs": torch.from_numpy(inputs), "labels": torch.full([len(inputs)], NO_LABEL)}
        scores = runner.measure(Batch.from_fields(fields, None))["scores"].numpy()  # type: ignore[arg-type]
        scores[damaged] = np.nan
        yield from scores


def _clips(catalog: Catalog, item: int, windows: Ints) -> Iterator[list[np.ndarray] | None]:
    frames, reached = _frames(catalog, item, np.unique(windows)), -1
    held: dict[int, np.ndarray] = {}
    for numbers in map(np.ndarray.tolist, windows):
        first, last = min(numbers), max(numbers)
        held = {number: pixels for number, pixels in held.items() if number >= first}
        while reached < last and (found := next(frames, None)):
            reached, held[found[0]] = found
        yield [held[number] for number in numbers] if held.keys() >= set(numbers) else None


def _frames(catalog: Catalog, item: int, wanted: Ints) -> Iterator[tuple[int, np.ndarray]]:
    """Those of the frames that can be read."""
    reader, path, index = catalog.reader, catalog.root / catalog.path(item), catalog.stored(item).index
    if isinstance(reader, VideoReader) and type(reader).read is VideoReader.read:
        for number, pixels in stream_frames(reader, path, index, wanted):
            yield number, reader.finish(path, Frames([pixels], np.array([number]))).data[0]
        return
    for begin in range(0, len(wanted), FRAMES_A_READ):
        try:
            found = reader.finish(path, reader.read(path, index, wanted[begin : begin + FRAMES_A_READ]))
        except BadFile:
            continue
        yield from zip(found.numbers.tolist(), found.data)
