"""AVA's measure: PASCAL VOC's average precision for each action, over the boxes of all marked frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEAST_OVERLAP = 0.5


class MarkedBoxes(NamedTuple):
    """One frame's true boxes, which are also those that were scored."""

    boxes: np.ndarray  # [N, 4]
    truth: np.ndarray  # bool [N, classes]
    scores: np.ndarray  # [N, classes]


def average_precisions(frames: Sequence[MarkedBoxes], rows_per_frame: int) -> dict[int, float]:
    """Returns the average precision of each class that some box has.

    A row is one class of one box. Only a frame's `rows_per_frame` best rows count as detections.
    """
    kept = np.concatenate([_best_rows(frame.scores, rows_per_frame) for frame in frames])
    hits = np.concatenate([_hits(frame) for frame in frames])
    scores = np.concatenate([frame.scores for frame in frames])
    counts = np.concatenate([frame.truth for frame in frames]).sum(axis=0)
    by_class = {}
    for number in np.flatnonzero(counts).tolist():
        order = np.argsort(-scores[:, number], kind="stable")
        ranked = hits[order[kept[order, number]], number]
        precisions = ranked.cumsum() / np.arange(1, len(ranked) + 1)
        best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
        by_class[number] = float(best_from_here[ranked].sum() / counts[number])
    return by_class


def baseline_map(frames: Sequence[MarkedBoxes], rows_per_frame: int) -> float:
    """Returns the mAP of scoring each class by its frequency. All boxes tie, so a class's AP is precision x recall."""
    truth = np.concatenate([frame.truth for frame in frames])
    counts = truth.sum(axis=0)
    kept = np.concatenate([_best_rows(np.tile(counts, (len(frame.boxes), 1)), rows_per_frame) for frame in frames])
    hits = (kept & truth).sum(axis=0)
    precisions = hits / kept.sum(axis=0).clip(min=1)
    return float(np.mean((precisions * hits)[counts > 0] / counts[counts > 0]))


def _best_rows(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns a mask of the `count` highest scores. A count of 0 keeps all."""
    kept = np.zeros(scores.shape, bool)
    kept.flat[np.argsort(-scores, axis=None, kind="stable")[: count or None]] = True
    return kept


def _hits(frame: MarkedBoxes) -> np.ndarray:
    """Returns which detections are true positives, as bool `[N, classes]`.

    From the highest score down, each box claims the true box of that class that it overlaps most, if it is unclaimed.
    """
    overlaps = _overlaps(frame.boxes)
    if (overlaps >= LEAST_OVERLAP).sum() == len(overlaps):  # each box overlaps only itself
        return frame.truth
    hits = np.zeros_like(frame.truth)
    for number in np.flatnonzero(frame.truth.any(axis=0)):
        free = frame.truth[:, number].copy()
        for box in np.argsort(-frame.scores[:, number], kind="stable"):
            nearest = np.argmax(overlaps[box] * frame.truth[:, number])
            if overlaps[box, nearest] >= LEAST_OVERLAP and free[nearest]:
                hits[box, number] = True
                free[nearest] = False
    return hits


def _overlaps(boxes: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of each pair of boxes."""
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    areas = np.diagonal(shared)
    return shared / (areas[:, None] + areas - shared)
