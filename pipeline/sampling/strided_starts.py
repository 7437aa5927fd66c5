"""Systematic sampling: an endless sequence of items in proportion to their weights, with random access.

The items lie side by side on a line, each as wide as its weight. A *sweep* puts evenly spaced points on the line, picks
the item under each point, and shuffles the picks. Each further sweep has a start that halves the gaps which the earlier
sweeps left: 0, 1/2, 1/4, 3/4, 1/8 ... of the stride between points. The first 2, 4 or 8 sweeps, and each such group
after them, then act as one sweep with a finer stride. So a pass gives every item its share to within one clip, and an
item's earlier draws can be counted without listing them.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pipeline.seeding import Ints, derive, mix, shuffled

MAX_POINTS_PER_SWEEP = 1024
BITS = 40  # the points of a sweep are 2**40 apart


class Draws(Protocol):
    """An endless sequence of items. `StridedStarts` makes one, and others rearrange it."""

    seed: int

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        """Returns the items at positions `begin` to `end`, and how often each was drawn before."""

    def counts(self, end: int) -> Ints:
        """Returns how often each item is drawn before position `end`."""

    def item_at(self, number: int) -> int:
        """Returns one item, which the random `number` picks in proportion to the weights."""


def cut_from(piece: Callable[[int], tuple[Ints, Ints]], length: int, begin: int, end: int) -> tuple[Ints, Ints]:
    """Returns positions `begin` to `end` of a sequence that `piece(n)` builds in pieces of `length` positions."""
    parts = []
    for number in range(begin // length, -(-end // length)):
        share = slice(max(begin - number * length, 0), end - number * length)
        parts.append([array[share] for array in piece(number)])
    items, earlier = map(np.concatenate, zip(*parts))
    return items, earlier


class StridedStarts:
    def __init__(self, weights: np.ndarray, pass_size: int, seed: int) -> None:
        self.seed = seed
        self.points = pass_size // self._sweeps_in(pass_size)
        self.line = shuffled(np.arange(len(weights)), len(weights), derive(seed, "line"))
        ends = np.cumsum(weights[self.line] / weights.max())
        self.bounds = np.concatenate([[0], np.rint(ends / ends[-1] * (self.points << BITS))]).astype(np.int64)
        self.latest: tuple[int, Ints, Ints] | None = None

    @staticmethod
    def _sweeps_in(clips: int) -> int:
        return 1 << ((clips - 1) // MAX_POINTS_PER_SWEEP).bit_length()

    @classmethod
    def pass_size(cls, clips: int) -> int:
        """Rounds `clips` up so that it splits into 1, 2, 4, 8 ... equal sweeps. That adds at most 0.2%."""
        return -(-clips // cls._sweeps_in(clips)) * cls._sweeps_in(clips)

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        return cut_from(self._sweep, self.points, begin, end)

    def counts(self, end: int) -> Ints:
        whole_sweeps, rest = divmod(end, self.points)
        counts = np.bincount(self._sweep(whole_sweeps)[0][:rest], minlength=len(self.line))
        counts[self.line] += np.diff(self._points_below(self.bounds, whole_sweeps))
        return counts

    def item_at(self, number: int) -> int:
        return int(self.line[np.searchsorted(self.bounds, number % self.bounds[-1], side="right") - 1])

    def _shift(self, sweep: int) -> int:
        """Returns a sweep's start: its number with the bits reversed, and some of them flipped by the seed."""
        return int(f"{sweep:0{BITS}b}"[::-1], 2) ^ (self.seed % (1 << BITS))

    def _sweep(self, number: int) -> tuple[Ints, Ints]:
        if not self.latest or self.latest[0] != number:
            points = np.arange(self.points)
            places = np.searchsorted(self.bounds, (points << BITS) + self._shift(number), side="right") - 1
            below, above = self._points_below(self.bounds[np.stack([places, places + 1])], number)
            # The item's draws in earlier sweeps, plus its points further left in this sweep.
            earlier = above - below + points - np.searchsorted(places, places)
            # Shuffle the points, but keep each item's points in order from left to right.
            turns = np.argsort(mix(derive(self.seed, "comb", number), points))
            in_time = np.argsort(turns[np.lexsort((turns, places))])
            self.latest = number, self.line[places[in_time]], earlier[in_time]
        return self.latest[1:]

    def _points_below(self, bounds: Ints, sweeps: int) -> Ints:
        """Counts the points of the first `sweeps` sweeps that lie below each of `bounds`.

        13 sweeps are counted as one fine sweep made of 8, then one made of 4, then a single one.
        """
        total = np.zeros_like(bounds)
        done = 0
        for power in reversed(range(sweeps.bit_length())):
            if sweeps >> power & 1:
                spacing = 1 << (BITS - power)
                total += (bounds + (spacing - 1 - self._shift(done) % spacing)) >> (BITS - power)
                done += 1 << power
        return total
