"""The windows that `clipline search` embeds, and the moments that it makes of their scores."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from pydantic import PositiveFloat

from pipeline.catalog.items import Item
from pipeline.common.clock import end_time, frame_times
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.sliding import window_starts
from pipeline.seeding import Ints

PIECE_SECONDS = 60  # a recording is stored in pieces of about this length, so that an interruption loses little
# A hit extends while the scores stay near its peak. They may fall by this fraction of the gap between the peak and the
# 10th percentile of all scores.
SHOULDER = 0.3


class Windows(Sampler):
    """A clip every `seconds` of each item, and one at its end, in order."""

    seconds: PositiveFloat

    def size(self, pool: Pool) -> int:
        return len(windows(pool, self.seconds)[0])

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        items, starts = windows(pool, self.seconds)
        return items[positions], starts[positions]


@lru_cache(maxsize=2)
def windows(pool: Pool, seconds: float) -> tuple[Ints, Ints]:
    assert pool.catalog is not None and pool.items is not None and pool.clip
    counts = zip(pool.items.tolist(), pool.start_counts.tolist())
    starts = [window_starts(pool.catalog, item, cast(Dense, pool.clip), count, seconds) for item, count in counts]
    return np.arange(len(pool)).repeat(list(map(len, starts))), np.concatenate(starts)


def in_pieces(items: Iterable[Item], step_seconds: float) -> Iterator[Item]:
    for item in items:
        frames = max(PIECE_SECONDS, 8 * step_seconds) * item.stored.index.rate
        bounds = item.first + np.linspace(0, item.length, max(int(item.length // max(frames, 1)), 1) + 1).astype(int)
        for first, stop in pairwise(bounds.tolist()):
            piece = item.entry._replace(start=first, end=stop, in_frames=True) if len(bounds) > 2 else item.entry
            yield item._replace(entry=piece, first=first, length=stop - first)


class Moment(NamedTuple):
    item: Item  # any piece of its file
    start: float
    end: float
    score: float


def moments_of(piece: Item, frames: Ints, scores: np.ndarray) -> list[Moment]:
    """Returns a moment for each window of `[N, T]` frames.

    A moment lasts until the next window begins, or until its own last frame ends if that is later.
    """
    index = piece.stored.index
    stop = piece.first + piece.length
    after = np.maximum(frames.max(1) + 1, np.append(frames[1:, 0], stop))
    ends = np.where(after < index.length, frame_times(index, after.clip(max=index.length - 1)), end_time(index))
    starts = frame_times(index, frames[:, 0])
    if len(starts) > 1 and ends[-1] - starts[-1] < 0.25:  # a very short last window also covers the one before
        starts[-1] = starts[-2]
    return [Moment(piece, *values) for values in zip(starts.tolist(), ends.tolist(), scores.tolist())]


def best_moments(moments: Sequence[Moment], count: int) -> list[Moment]:
    """Joins each peak with the windows around it that score nearly as well. No two results overlap or touch."""
    moments = sorted(moments, key=lambda moment: (moment.item.entry.path, moment.start))
    scores = np.array([moment.score for moment in moments])
    floor = np.quantile(scores, 0.1)
    joins = [
        one.item.entry.path == other.item.entry.path and other.start <= one.end for one, other in pairwise(moments)
    ]
    taken = np.zeros(len(moments), bool)
    hits: list[Moment] = []
    for peak in np.argsort(-scores, kind="stable").tolist():
        if taken[peak]:
            continue
        least = scores[peak] - SHOULDER * max(scores[peak] - floor, 0)
        first = last = peak
        while first > 0 and joins[first - 1] and not taken[first - 1] and scores[first - 1] >= least:
            first -= 1
        while last < len(joins) and joins[last] and not taken[last + 1] and scores[last + 1] >= least:
            last += 1
        taken[first : last + 1] = True
        hit = moments[peak]._replace(start=moments[first].start, end=moments[last].end)
        if not any(_touch(hit, better) for better in hits):  # otherwise it is only the edge of a better hit
            hits.append(hit)
        if len(hits) == count:
            break
    return hits


def _touch(one: Moment, other: Moment) -> bool:
    return one.item.entry.path == other.item.entry.path and one.start <= other.end and other.start <= one.end
