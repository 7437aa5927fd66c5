"""Intervals for a validation's metrics, and for the differences of two, by a bootstrap of whole groups.

Clips of one recording or one person are alike, so resampling single items would give intervals that are too narrow.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pipeline.seeding import Ints, derive, mix
from pipeline.tasks.evaluation import of_items
from pipeline.training.validation import Validation

FEWEST_GROUPS = 5
RESAMPLES = 1000
MANY_SCORES = 20_000  # from this many numbers on, a fifth of the resamples is used
Metrics = dict[str, float]


class Intervals(NamedTuple):
    groups: int
    bounds: dict[str, list[float]]  # a metric is missing if the groups are too few, or all score alike


def metrics_of(validation: Validation, items: Ints) -> Metrics:
    """Returns the metrics of some of a finished validation's items, without the baselines."""
    assert validation.runner and validation.results
    task = validation.runner.task
    metrics = task.metrics(of_items(validation.whole, validation.results, items))
    return {
        name: value
        for name, value in metrics.items()
        if isinstance(value, float) and not name.startswith("baseline_") and name not in task.without_interval
    }


def scored_items(validation: Validation) -> Ints:
    return np.array(sorted(validation.whole.clips), np.int64)


def bootstrap(groups: Ints, measure: Callable[[Ints], Metrics], size: int = 0) -> Intervals:
    """Returns a 95% interval for each number that `measure` gives. It is called with rows of `groups`, which repeat.

    The percentiles are widened for a small number of groups, as Hesterberg proposes ("What Teachers Should Know About
    the Bootstrap", 2015). `size` is the number of scores.
    """
    from scipy.stats import norm, t

    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members.sort(key=lambda rows: rows[0])
    count = len(members)
    if count < FEWEST_GROUPS:
        return Intervals(count, {})
    samples: dict[str, list[float]] = defaultdict(list)
    resamples = RESAMPLES if size < MANY_SCORES else RESAMPLES // 5
    with warnings.catch_warnings(action="ignore"):  # a resample may lack a class
        for number in tqdm(range(resamples), "Resampling", leave=False, disable=None, delay=2):
            drawn = mix(derive("bootstrap", number), np.arange(count)) % count
            for name, value in measure(np.concatenate([members[group] for group in drawn])).items():
                samples[name] += [value] if math.isfinite(value) else []
    tail = norm.sf(math.sqrt(count / (count - 1)) * t.isf(0.025, count - 1))
    varied = {
        name: values for name, values in samples.items() if len(values) > resamples / 2 and np.ptp(values) > 1e-12
    }
    return Intervals(count, {name: np.quantile(values, [tail, 1 - tail]).tolist() for name, values in varied.items()})


def intervals_of(validation: Validation) -> Intervals:
    assert validation.results
    items = scored_items(validation)
    groups = validation.catalog.groups[items]
    return bootstrap(groups, lambda rows: metrics_of(validation, items[rows]), validation.results.scores.size)


def differences_of(one: Validation, other: Validation, items: Ints, other_items: Ints) -> tuple[Metrics, Intervals]:
    """Returns one's metrics minus the other's, and their intervals. `items[i]` and `other_items[i]` are one item."""

    def differences(rows: Ints) -> Metrics:
        own, others = metrics_of(one, items[rows]), metrics_of(other, other_items[rows])
        return {name: value - others[name] for name, value in own.items() if name in others}

    assert one.results
    return differences(np.arange(len(items))), bootstrap(
        one.catalog.groups[items], differences, one.results.scores.size
    )
