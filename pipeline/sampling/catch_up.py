"""Keeps the shares even where the weights change more often than once a pass.

New weights start new combs, and the first few teeth of one set after another are no better than independent draws.
So each item has an account of the clips that it is owed, and the first epoch after a change goes to those owed most.
"""

import numpy as np

from pipeline.sampling.strided_starts import Draws, StridedStarts
from pipeline.seeding import Ints, derive, mix


def fair_counts(weights: np.ndarray, clips: float) -> np.ndarray:
    """Each item's share of so many clips. A running sum is the same on every machine, which `sum` need not be."""
    scaled = weights / weights.max()
    return scaled * (clips / np.cumsum(scaled)[-1])


class CatchUp:
    """Another sequence of draws, after a first `length` places that settle what is `owed`."""

    def __init__(self, combs: Draws, weights: np.ndarray, owed: np.ndarray, length: int, seed: int) -> None:
        # Each item keeps one head start for the whole run, or all items of one weight would fall due together.
        head_starts = mix(derive(seed, "head start"), np.arange(len(weights))) / 2**63
        due = np.where(weights > 0, owed + fair_counts(weights, length) + head_starts, -np.inf)
        self.first = StridedStarts(_rounded(due, length), StridedStarts.pass_size(length), combs.seed)
        self.first_counts = self.first.counts(length)
        self.rest = combs
        self.length = length
        self.seed = combs.seed

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        """No batch lies on both sides of `length`, which is an epoch's."""
        if begin < self.length:
            return self.first.draw(begin, end)
        items, earlier = self.rest.draw(begin - self.length, end - self.length)
        return items, earlier + self.first_counts[items]

    def counts(self, end: int) -> Ints:
        if end <= self.length:
            return self.first.counts(end)
        return self.first_counts + self.rest.counts(end - self.length)

    def item_at(self, number: int) -> int:
        return self.rest.item_at(number)


def _rounded(due: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers with this sum. What rounding down leaves over goes to the largest remainders, and the reverse."""
    counts = np.floor(due.clip(min=0))
    while missing := total - int(counts.sum()):
        sign = np.sign(missing)
        able = np.flatnonzero(np.isfinite(due) if sign > 0 else counts)
        changed = min(abs(missing), len(able))
        counts[able[np.argpartition(sign * (counts - due)[able], changed - 1)[:changed]]] += sign
    return counts
