"""From the scores of successive windows to intervals. Each stage holds only a few windows, however long the file."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np


class ScoredWindow(NamedTuple):
    middle: float  # the mean of its frames' numbers
    scores: np.ndarray  # for each class; NaN if the window could not be read


class Interval(NamedTuple):
    first: int
    stop: int
    label: int
    score: float  # the mean over its frames


def label_frames(
    windows: Iterable[ScoredWindow], frames: range, smooth: int, threshold: float | None
) -> list[Interval]:
    """Turns windows into intervals. A frame gets its best class or, with a `threshold`, every class that reaches it."""
    return sorted(_merged(_by_frame(smoothed(windows, smooth), frames), threshold))


def smoothed(windows: Iterable[ScoredWindow], reach: int) -> Iterator[ScoredWindow]:
    """Mixes `reach` windows on each side into each one. With a reach of 2, the weights are 1, 2, 3, 2, 1."""
    weights = reach + 1 - np.abs(np.arange(-reach, reach + 1))
    near: deque[ScoredWindow | None] = deque(maxlen=len(weights))
    for window in chain(repeat(None, reach), windows, repeat(None, reach)):
        near.append(window)
        if len(near) < len(weights) or not (middle := near[reach]):
            continue
        if np.isnan(middle.scores[0]):
            yield middle
            continue
        known = {
            place: neighbour.scores
            for place, neighbour in enumerate(near)
            if neighbour and not math.isnan(neighbour.scores[0])
        }
        shares = weights[list(known)]
        yield ScoredWindow(middle.middle, shares @ np.array(list(known.values())) / shares.sum())


def _by_frame(windows: Iterable[ScoredWindow], frames: range) -> Iterator[tuple[int, np.ndarray]]:
    """Yields a first frame and a block of `[frames, classes]` scores, interpolated linearly between the windows."""
    done = frames.start
    before = None
    for window in windows:
        numbers = np.arange(done, min(math.ceil(window.middle), frames.stop))[:, None]
        if len(numbers) and before:
            share = (numbers - before.middle) / (window.middle - before.middle)
            yield done, before.scores + share * (window.scores - before.scores)
        elif len(numbers):
            yield done, np.tile(window.scores, numbers.shape)
        done = done + len(numbers)
        before = window
    if before and done < frames.stop:
        yield done, np.tile(before.scores, (frames.stop - done, 1))


def _merged(blocks: Iterable[tuple[int, np.ndarray]], threshold: float | None) -> Iterator[Interval]:
    going: dict[int, list] = {}  # by class: the first frame, the stop so far, and the sum of the scores
    for begin, scores in blocks:
        if threshold is None:
            places = np.flatnonzero(~np.isnan(scores[:, 0]))
            labels = scores[places].argmax(1)
        else:
            places, labels = np.nonzero(scores >= threshold)
        for frame, label, score in zip((begin + places).tolist(), labels.tolist(), scores[places, labels].tolist()):
            if label in going and going[label][1] < frame:
                yield _finished(label, *going.pop(label))
            first, _, total = going.get(label, (frame, frame, 0.0))
            going[label] = [first, frame + 1, total + score]
    for label, state in going.items():
        yield _finished(label, *state)


def _finished(label: int, first: int, stop: int, total: float) -> Interval:
    return Interval(first, stop, label, total / (stop - first))
