"""The interval of a paired difference between two settings.

- Runs on one split share all their data, so their differences are first averaged to one for each split.
- Splits share most of their training data, so the variance is widened as Nadeau and Bengio propose ("Inference for the
  Generalization Error", 2003): it is the sample's times 1/n + validation items / training items, and not times 1/n.
- Each further setting is another chance of a fluke, so the 5% of errors are divided among them, as Bonferroni does.

With only one split, the runs themselves are the sample, and the result holds for that split alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ERRORS = 0.05  # the chance that any of a study's intervals misses its true difference
MOST_REPEATS = 100


class Difference(NamedTuple):
    mean: float
    margin: float | None  # half the interval, or None if there is too little to give one
    over_splits: bool  # whether the sample is of splits, and not of the runs on one split
    needed: int | None  # how large a sample would show a difference of this size, or None if none up to 100 would

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin


def paired_difference(
    by_split: Sequence[Sequence[float]], *, val_to_train: float, comparisons: int = 1, step: float = 0
) -> Difference:
    """Takes the differences of the paired runs on each split.

    `step` is the smallest change of the metric, such as one item of accuracy. Differences that agree only because
    they are rounded to it are then not taken to have no spread.
    """
    from scipy.stats import t

    over_splits = len(by_split) > 1
    sample = np.array([np.mean(differences) for differences in by_split] if over_splits else by_split[0])
    mean = float(sample.mean())
    if len(sample) < 2:
        return Difference(mean, None, over_splits, 3)
    spread = max(float(sample.std(ddof=1)), step / math.sqrt(6))  # that of a difference of two rounded numbers
    if not spread:  # the runs are copies of one another
        return Difference(mean, None, over_splits, None)
    sizes = np.arange(len(sample), max(len(sample), MOST_REPEATS) + 1)
    quantiles = t.isf(ERRORS / 2 / comparisons, sizes - 1)
    margins = quantiles * spread * np.sqrt(1 / sizes + (val_to_train if over_splits else 0))
    enough = sizes[margins < abs(mean)]
    return Difference(mean, float(margins[0]), over_splits, int(enough[0]) if len(enough) else None)
