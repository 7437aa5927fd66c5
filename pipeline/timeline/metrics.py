"""How well predicted runs match the true ones: frame by frame, and as whole segments."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline.seeding import Ints
from pipeline.timeline.runs import shared_frames

OVERLAPS = (10, 25, 50)  # percent
Pair = tuple[Ints, Ints]  # the true and the predicted runs of one recording


class Mistake(NamedTuple):
    first: int
    stop: int
    true: list[int]
    predicted: list[int]


def class_counts(pairs: Sequence[Pair], class_count: int) -> Ints:
    """`[class, kind, 3]`: how many are right, true and predicted. The kinds are frames, then segments by overlap."""
    counts = np.zeros((class_count, 1 + len(OVERLAPS), 3), np.int64)
    for all_true, all_predicted in pairs:
        for label in {*all_true[:, 2].tolist(), *all_predicted[:, 2].tolist()}:
            true, predicted = (runs[runs[:, 2] == label] for runs in (all_true, all_predicted))
            true_sizes, sizes = true[:, 1] - true[:, 0], predicted[:, 1] - predicted[:, 0]
            shared = shared_frames(predicted, true)
            counts[label, 0] += shared.sum(), true_sizes.sum(), sizes.sum()
            counts[label, 1:, 1:] += len(true), len(predicted)
            if shared.size:
                # A predicted segment claims the true one that it fits best, and each can be claimed once.
                unions = sizes[:, None] + true_sizes - shared
                rows, best = np.arange(len(predicted)), (shared / unions).argmax(1)
                for kind, percent in enumerate(OVERLAPS, 1):
                    counts[label, kind, 0] += len(set(best[100 * shared[rows, best] >= percent * unions[rows, best]]))
    return counts


def _rates(counts: Ints) -> dict[str, float]:
    right, true, predicted = counts.tolist()
    f1 = 2 * right / (true + predicted or 1)
    return {"precision": right / (predicted or 1), "recall": right / (true or 1), "f1": f1}


def _segment_rates(counts: Ints) -> dict[str, float]:
    return {f"segment_f1_{percent}": _rates(each)["f1"] for percent, each in zip(OVERLAPS, counts[1:])}


def per_class(counts: Ints, classes: Sequence[str]) -> dict[str, dict[str, float]]:
    """A row for each class that is true or predicted somewhere."""
    return {
        name: {"frames": int(each[0, 1]), **_rates(each[0]), **_segment_rates(each)}
        for name, each in zip(classes, counts)
        if each.any()
    }


def overall(counts: Ints, background: int | None) -> dict[str, float]:
    """Frame figures are means over the classes, and segments are counted together. The background is in neither."""
    events = [each for label, each in enumerate(counts) if each.any() and label != background]
    if not events:
        return {}
    rates = [_rates(each[0]) for each in events]
    means = {f"frame_{name}": float(np.mean([each[name] for each in rates])) for name in ("f1", "precision", "recall")}
    return means | _segment_rates(np.sum(events, axis=0))


def mistakes(true: Ints, predicted: Ints) -> list[Mistake]:
    """Each stretch in which the two differ, and neither changes."""
    found = []
    for first, stop in pairwise(np.unique(np.concatenate([true[:, :2], predicted[:, :2]])).tolist()):
        sides = [sorted(runs[(runs[:, 0] <= first) & (first < runs[:, 1]), 2].tolist()) for runs in (true, predicted)]
        if sides[0] != sides[1]:
            found.append(Mistake(first, stop, *sides))
    return found
