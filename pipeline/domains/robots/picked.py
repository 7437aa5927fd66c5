"""A video of which the rows skip some frames, as after idle moments were filtered out.

An item's frames follow one another. So such a video counts as having only the frames that rows ask for, and its index
says which those are.
"""

import numpy as np

from pipeline.common.clock import frame_times
from pipeline.records import FileIndex, Frames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.reader import VideoReader


def picked_index(index: FileIndex, picks: Ints, fps: float) -> FileIndex:
    """The index of a video that has only these frames, each at its own time."""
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
        found = super().read(path, index, np.array(list(numbers)))
        return found._replace(numbers=np.array([numbers.get(number, -1) for number in found.numbers.tolist()]))

    def keyframe_numbers(self, index: FileIndex) -> Ints:
        keyframes = super().keyframe_numbers(index)
        return np.flatnonzero(np.isin(index.details["picks"], keyframes)) if "picks" in index.details else keyframes
