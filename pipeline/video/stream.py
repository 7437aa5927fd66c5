"""Streams a file's frames one at a time, for recordings that are too long to hold in memory."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from pipeline.errors import BadFile
from pipeline.records import FileIndex
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.container import ToRgb
from pipeline.video.decode import decode, keyframes
from pipeline.video.faults import ruling_out_machine_faults


class Converting(Protocol):
    def converter(self, index: FileIndex) -> ToRgb: ...


def stream_frames(
    reader: Converting, path: AnyPath, index: FileIndex, frames: Ints
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the numbers and pixels that a read would give, in one forward pass. Damaged frames are left out."""
    to_rgb = reader.converter(index)
    for first, stop in index.details.get("damaged", ()):
        frames = frames[(frames < first) | (frames >= stop)]
    while len(frames):
        try:
            with ruling_out_machine_faults(path):
                for number, frame in decode(path, index.details, frames.tolist()):
                    frames = frames[1:]
                    yield number, to_rgb(frame)
        except BadFile:
            frames = frames[frames >= _next_entry(index, frames[0])] if len(frames) else frames


def _next_entry(index: FileIndex, frame: int) -> int:
    """Returns the first keyframe after `frame`, or the video's length if there is none."""
    entries = [*keyframes(index.details).tolist(), index.length]
    return entries[bisect_right(entries, frame)]
