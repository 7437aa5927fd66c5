"""Converts between frame numbers and the times that a video player shows."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from statistics import median_low
from typing import Any, Protocol

import numpy as np

TOLERANCE = 1e-3  # seconds: times in annotations and in containers are both rounded


class Timed(Protocol):
    """The members of a `FileIndex` that describe a file's timing."""

    @property
    def length(self) -> int: ...
    @property
    def rate(self) -> float: ...
    @property
    def times(self) -> list[float] | None: ...
    @property
    def start(self) -> float: ...
    @property
    def details(self) -> dict[str, Any]: ...


class Ending(Protocol):
    @property
    def end(self) -> float | None: ...


def frame_times(index: Timed, frames: np.ndarray | None = None) -> np.ndarray:
    """Returns the time in seconds at which a player shows each of `frames`, or each frame of the file."""
    if index.times is None:
        return index.start + (np.arange(index.length) if frames is None else frames) / index.rate
    return index.start + np.array(index.times if frames is None else [index.times[frame] for frame in frames])


def frames_shown(index: Timed, seconds: np.ndarray) -> np.ndarray:
    """Returns the frame that is on screen at each time: -1 before the first, and `index.length` after the last."""
    slack = min(TOLERANCE, 0.25 / index.rate)
    since = seconds - index.start + slack
    if index.times is None:
        return np.floor(since * index.rate).clip(-1, index.length).astype(np.int64)
    frames = np.array([bisect_right(index.times, time) - 1 for time in since.tolist()], np.int64)
    return frames + (seconds + slack >= end_time(index))


def end_time(index: Timed) -> float:
    """Returns the time at which the last frame leaves the screen.

    A reader sets the detail `last_frame_seconds` if that frame is shown for unusually long.
    """
    if index.times is None:
        return index.start + index.length / index.rate
    last = index.details.get("last_frame_seconds") or final_spacing(index.times, index.rate)
    return float(index.start + index.times[-1] + last)


def final_spacing(times: Sequence[float] | np.ndarray, rate: float) -> float:
    """Returns the median seconds between the last few frames.

    The file's mean rate would be distorted by stretches with a still screen.
    """
    steps = np.diff(times[-9:]).tolist() or [0]
    return median_low(steps) or 1 / rate


def overrun(entry: Ending, index: Timed) -> float:
    """Returns how many seconds the entry ends after its file does, or 0 if that is within annotators' usual error."""
    if entry.end is None or not index.rate:
        return 0.0
    end = end_time(index)
    slack = min(max(end / 10, 1), 5)
    return entry.end - end if entry.end > end + slack else 0.0


def frames_between(start: float, end: float, index: Timed) -> range:
    """Returns the frames that are shown from `start` up to, but not including, `end`.

    With even timing, the range begins at the first frame that appears at or after `start`, which is less than a frame
    away. With uneven timing, it begins at the frame on screen at `start`, because the next may be minutes away.
    """

    def frames_before(seconds: float) -> int:
        seconds = seconds - index.start - TOLERANCE
        if index.times is not None:
            return bisect_left(index.times, seconds)
        return math.ceil(min(max(seconds * index.rate, 0), index.length))

    first = frames_before(start)
    if index.times is not None and start < min(end, end_time(index) - TOLERANCE):
        on_screen = bisect_right(index.times, start - index.start + TOLERANCE) - 1
        first = min(first, max(on_screen, 0))
    return range(first, frames_before(end))
