"""Keeps each item's count near its fair share when the weights change more often than once a pass.

Changing the weights restarts systematic sampling, and the first few draws after a restart are no more even than
independent ones. So frequent changes would let the counts drift. We track each item's deficit (`owed`), and the first
epoch after a change goes to the items with the largest deficits.
"""

import numpy as np

from pipeline.sampling.strided_starts import Draws, StridedStarts
from pipeline.seeding import Ints, derive, mix


def fair_counts(weights: np.ndarray, clips: float) -> np.ndarray:
    """Returns each item's share of `clips`, in proportion to its weight.

    It uses `cumsum`, which gives the same total on every machine. `sum` need not.
    """
    scaled = weights / weights.max()
    return scaled * (clips / np.cumsum(scaled)[-1])


class CatchUp:
    """Starts with `length` draws that repay the deficits in `owed`, and then continues with `draws`."""

    def __init__(self, draws: Draws, weights: np.ndarray, owed: np.ndarray, length: int, seed: int) -> None:
        # Each item has a fixed random head start for the whole run. Otherwise, items of equal weight would all be due
        # at the same time.
        head_starts = mix(derive(seed, "head start"), np.arange(len(weights))) / 2**63
        due = np.where(weights > 0, owed + fair_counts(weights, length) + head_starts, -np.inf)
        self.first = StridedStarts(_rounded(due, length), StridedStarts.pass_size(length), draws.seed)
        self.first_counts = self.first.counts(length)
        self.rest = draws
        self.length = length
        self.seed = draws.seed

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        """`length` is the length of an epoch, so a batch lies either before it or after it."""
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
    """Rounds `due` to whole numbers that add up to `total`, by the largest remainder method.

    If rounding down gives too little, the largest remainders get more. If it gives too much, the smallest get less.
    """
    counts = np.floor(due.clip(min=0))
    while missing := total - int(counts.sum()):
        sign = np.sign(missing)
        candidates = np.flatnonzero(np.isfinite(due) if sign > 0 else counts)
        changed = min(abs(missing), len(candidates))
        counts[candidates[np.argpartition(sign * (counts - due)[candidates], changed - 1)[:changed]]] += sign
    return counts
