"""An endless sequence of items in proportion to their weights, which can be entered anywhere at the same cost.

Picture the items side by side on a line, each as wide as its weight. A comb of evenly spaced teeth picks the items
under them, and those are shuffled. Each further comb is shifted so as to halve the gaps that the earlier ones left:
by 0, 1/2, 1/4, 3/4, 1/8 ... of the way to the next tooth. Any 2, 4 or 8 combs in a row are then one finer comb. So a
pass gives every item its share to within one clip, and the earlier teeth on an item can be counted without a list.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pipeline.seeding import Ints, derive, mix, shuffled

MOST_TEETH = 1024
BITS = 40  # teeth are 2**40 apart


class Draws(Protocol):
    """An endless sequence of items. `StridedStarts` makes one, and others rearrange it."""

    seed: int

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        """The items at these places of the sequence, and how often each has come before."""

    def counts(self, end: int) -> Ints:
        """How often each item comes before this place."""

    def item_at(self, number: int) -> int:
        """One item, by weight, from a random number."""


def cut_from(piece: Callable[[int], tuple[Ints, Ints]], length: int, begin: int, end: int) -> tuple[Ints, Ints]:
    """These places of a sequence that is made in numbered pieces of one length."""
    parts = []
    for number in range(begin // length, -(-end // length)):
        share = slice(max(begin - number * length, 0), end - number * length)
        parts.append([array[share] for array in piece(number)])
    items, earlier = map(np.concatenate, zip(*parts))
    return items, earlier


class StridedStarts:
    def __init__(self, weights: np.ndarray, pass_size: int, seed: int) -> None:
        self.seed = seed
        self.teeth = pass_size // self._combs_in(pass_size)
        self.line = shuffled(np.arange(len(weights)), len(weights), derive(seed, "line"))
        ends = np.cumsum(weights[self.line] / weights.max())
        self.bounds = np.concatenate([[0], np.rint(ends / ends[-1] * (self.teeth << BITS))]).astype(np.int64)
        self.latest: tuple[int, Ints, Ints] | None = None

    @staticmethod
    def _combs_in(clips: int) -> int:
        return 1 << ((clips - 1) // MOST_TEETH).bit_length()

    @classmethod
    def pass_size(cls, clips: int) -> int:
        """Rounded up to a power of two of equal combs, which adds at most 0.2%."""
        return -(-clips // cls._combs_in(clips)) * cls._combs_in(clips)

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        return cut_from(self._comb, self.teeth, begin, end)

    def counts(self, end: int) -> Ints:
        whole_combs, rest = divmod(end, self.teeth)
        counts = np.bincount(self._comb(whole_combs)[0][:rest], minlength=len(self.line))
        counts[self.line] += np.diff(self._teeth_below(self.bounds, whole_combs))
        return counts

    def item_at(self, number: int) -> int:
        return int(self.line[np.searchsorted(self.bounds, number % self.bounds[-1], side="right") - 1])

    def _shift(self, comb: int) -> int:
        """The comb's number with its bits in reverse, and some of them flipped by the seed."""
        return int(f"{comb:0{BITS}b}"[::-1], 2) ^ (self.seed % (1 << BITS))

    def _comb(self, number: int) -> tuple[Ints, Ints]:
        if not self.latest or self.latest[0] != number:
            teeth = np.arange(self.teeth)
            places = np.searchsorted(self.bounds, (teeth << BITS) + self._shift(number), side="right") - 1
            below, above = self._teeth_below(self.bounds[np.stack([places, places + 1])], number)
            earlier = above - below + teeth - np.searchsorted(places, places)  # with this comb's own, further left
            # Of an item's teeth, the leftmost gets the earliest of their turns.
            turns = np.argsort(mix(derive(self.seed, "comb", number), teeth))
            in_time = np.argsort(turns[np.lexsort((turns, places))])
            self.latest = number, self.line[places[in_time]], earlier[in_time]
        return self.latest[1:]

    def _teeth_below(self, points: Ints, combs: int) -> Ints:
        """Of the first so many combs. 13 combs are a finer comb of 8, then one of 4, then a single one."""
        total = np.zeros_like(points)
        done = 0
        for power in reversed(range(combs.bit_length())):
            if combs >> power & 1:
                spacing = 1 << (BITS - power)
                total += (points + (spacing - 1 - self._shift(done) % spacing)) >> (BITS - power)
                done += 1 << power
        return total
