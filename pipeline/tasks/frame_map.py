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


def average_precisions(frames: Sequence[MarkedBoxes]) -> dict[int, float]:
    """For each class that some box has."""
    hits = np.concatenate([_hits(frame) for frame in frames])
    scores = np.concatenate([frame.scores for frame in frames])
    counts = np.concatenate([frame.truth for frame in frames]).sum(axis=0)
    found = {}
    for number in np.flatnonzero(counts).tolist():
        ranked = hits[np.argsort(-scores[:, number], kind="stable"), number]
        precisions = ranked.cumsum() / np.arange(1, len(ranked) + 1)
        best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
        found[number] = float(best_from_here[ranked].sum() / counts[number])
    return found


def _hits(frame: MarkedBoxes) -> np.ndarray:
    """From the highest score down, a box claims the true box of that class which it overlaps most, if that is free."""
    overlaps = _overlaps(frame.boxes)
    if (overlaps >= LEAST_OVERLAP).sum() == len(overlaps):  # each box meets only itself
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
    """Each pair's intersection over its union."""
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    areas = np.diagonal(shared)
    return shared / (areas[:, None] + areas - shared)
