"""Reads a video whose rows skip some frames, as happens when idle moments were filtered out.

An item's frames must be consecutive. So such a video counts as having only the frames that the rows use, and its index
lists them as "picks".
"""

import numpy as np

from pipeline.common.clock import frame_times
from pipeline.records import FileIndex, Frames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.reader import VideoReader


def picked_index(index: FileIndex, picks: Ints, fps: float) -> FileIndex:
    """Returns the index of the video as if it had only the frames in `picks`, each at its original time."""
    times = frame_times(index, picks)
    return index._replace(
        length=len(picks),
        details=index.details | {"picks": picks.tolist()},
        rate=fps,
        times=(times - times[0]).round(6).tolist(),
        start=float(times[0]),
    )


class PickedReader(VideoReader):
    picks_digest: int = 0  # keeps the cached frames of different picks apart

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        if not (picks := index.details.get("picks")):
            return super().read(path, index, frames)
        numbers = {picks[frame]: frame for frame in frames.tolist()}
        decoded = super().read(path, index, np.array(list(numbers)))
        return decoded._replace(numbers=np.array([numbers.get(number, -1) for number in decoded.numbers.tolist()]))

    def numbers_every_frame(self, index: FileIndex) -> bool:
        return "picks" not in index.details

    def keyframe_numbers(self, index: FileIndex) -> Ints:
        keyframes = super().keyframe_numbers(index)
        return np.flatnonzero(np.isin(index.details["picks"], keyframes)) if "picks" in index.details else keyframes
