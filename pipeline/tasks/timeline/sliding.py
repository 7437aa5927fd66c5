"""Slides a trained network over one file, holding only a window of frames and a batch of clips at a time.

The builder and the schedule are those of that file alone, so their first step has the shape of its bucket, if any.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from pipeline.errors import BadFile
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.base import Draw
from pipeline.loading.collate.crop import Crop
from pipeline.loading.fields.base import Context
from pipeline.plans import NO_LABEL
from pipeline.records import Catalog, Frames
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.sliding import spread_windows, window_starts
from pipeline.seeding import Ints
from pipeline.training.learner import Runner
from pipeline.video.reader import VideoReader
from pipeline.video.stream import stream_frames

FRAMES_A_READ = 64  # from a reader that cannot stream


def window_frames(schedule: Schedule, step: float | None, spread_over: int) -> Ints:
    """`[N, T]` frames. A clip that has no spacing of its own is spread over `spread_over` frames."""
    catalog, clip = schedule.catalog, schedule.clip_at(0)
    if not isinstance(clip, Dense):
        return spread_windows(catalog, 0, clip, spread_over, step)
    starts = window_starts(catalog, 0, clip, max(int(schedule.start_counts[0]), 1), step)
    return schedule.frames(clip, np.zeros_like(starts), starts, 0)[0]


def window_scores(runner: Runner, builder: BatchBuilder, windows: Ints) -> Iterator[np.ndarray]:
    """The scores of each window, or NaN for one with a damaged frame."""
    context = builder.context.at(0)
    size, clips = builder.schedule.batch_size, _clips(context, windows)
    for begin in range(0, len(windows), size):
        inputs = np.zeros((len(windows[begin : begin + size]), windows.shape[1]), context.frame)
        damaged = []
        for row, clip in enumerate(islice(clips, size)):
            if clip is None:
                damaged.append(row)
            else:
                inputs[row] = clip
        fields = {"inputs": torch.from_numpy(inputs), "labels": torch.full([len(inputs)], NO_LABEL)}
        scores = runner.measure(Batch.from_fields(fields, None))["scores"].numpy()  # type: ignore[arg-type]
        scores[damaged] = np.nan
        yield from scores


def _clips(context: Context, windows: Ints) -> Iterator[np.ndarray | None]:
    """Each window through the collate function, or None if it has a damaged frame."""
    collate, draw = context.collate, Draw(0, 0, context.catalog.layout(0).shape)

    def collated(frames: list[np.ndarray]) -> np.ndarray:
        out = np.empty((1, len(frames)), context.frame)
        collate.copy_clips(frames, np.arange(len(frames))[None], out, np.array([0]), draw)
        return out[0]

    # A plain crop treats each frame alone, so a frame that several windows share is resized only once.
    by_frame = type(collate).copy_clip is Crop.copy_clip and type(collate).copy_clips is Crop.copy_clips
    frames, reached = _frames(context.catalog, np.unique(windows)), -1
    held: dict[int, np.ndarray] = {}
    for numbers in map(np.ndarray.tolist, windows):
        first, last, new = min(numbers), max(numbers), {}
        while reached < last and (found := next(frames, None)):
            reached, new[found[0]] = found
        held = {number: pixels for number, pixels in held.items() if number >= first}
        held.update(zip(new, collated(list(new.values()))) if by_frame and new else new)
        if held.keys() >= set(numbers):
            clip = [held[number] for number in numbers]
            yield np.stack(clip) if by_frame else collated(clip)
        else:
            yield None


def _frames(catalog: Catalog, wanted: Ints) -> Iterator[tuple[int, np.ndarray]]:
    """Those of the frames that can be read."""
    reader, path, index = catalog.reader, catalog.root / catalog.path(0), catalog.stored(0).index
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
