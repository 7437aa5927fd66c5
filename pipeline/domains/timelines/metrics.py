"""How well predicted runs match the true ones: frame by frame, and as whole segments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.domains.timelines.frame_runs import as_runs, stretches
from pipeline.seeding import Ints

OVERLAPS = (10, 25, 50)  # percent
Pair = tuple[Ints, Ints]  # the true and the predicted runs of one recording, in order


class Mistake(NamedTuple):
    first: int
    stop: int
    true: list[int]
    predicted: list[int]


def class_counts(pairs: Sequence[Pair], class_count: int) -> Ints:
    """Returns the correct, true and predicted counts, as `[class, kind, 3]`.

    Kind 0 counts frames, and the other kinds count segments at each of `OVERLAPS`.
    """
    counts = np.zeros((class_count, 1 + len(OVERLAPS), 3), np.int64)
    for pair in pairs:
        for label in np.unique(np.concatenate(pair)[:, 2]):
            true, predicted = (runs[runs[:, 2] == label, :2] for runs in pair)
            counts[label, 0, 1:] += np.diff(true).sum(), np.diff(predicted).sum()
            counts[label, 1:, 1:] += len(true), len(predicted)
            # Each predicted segment claims the true one that it fits best, which counts only once.
            claims: dict[int, float] = {}
            for first, stop in predicted.tolist():
                near = true[true[:, 1].searchsorted(first, side="right") : true[:, 0].searchsorted(stop)]
                if len(near):
                    shared = np.diff(near.clip(first, stop))[:, 0]
                    fits = 100 * shared / (np.diff(near)[:, 0] + stop - first - shared)
                    counts[label, 0, 0] += shared.sum()
                    best = near[fits.argmax(), 0]
                    claims[best] = max(claims.get(best, 0), fits.max())
            counts[label, 1:, 0] += [sum(fit >= percent for fit in claims.values()) for percent in OVERLAPS]
    return counts


def _rates(counts: Ints) -> dict[str, float]:
    right, true, predicted = counts.tolist()
    f1 = 2 * right / (true + predicted or 1)
    return {"precision": right / (predicted or 1), "recall": right / (true or 1), "f1": f1}


def _segment_rates(counts: Ints) -> dict[str, float]:
    return {f"segment_f1_{percent}": _rates(row)["f1"] for percent, row in zip(OVERLAPS, counts[1:])}


def per_class(counts: Ints, classes: Sequence[str]) -> dict[str, dict[str, float]]:
    """Returns a row of metrics for each class that is true or predicted somewhere."""
    return {
        name: {"frames": int(row[0, 1]), **_rates(row[0]), **_segment_rates(row)}
        for name, row in zip(classes, counts)
        if row.any()
    }


def overall(counts: Ints, background: int | None) -> dict[str, float]:
    """Returns frame metrics averaged over the classes, and segment metrics pooled over them, without the background."""
    events = [row for label, row in enumerate(counts) if row.any() and label != background]
    if not events:
        return {}
    rates = [_rates(event[0]) for event in events]
    means = {f"frame_{name}": float(np.mean([rate[name] for rate in rates])) for name in ("f1", "precision", "recall")}
    return means | _segment_rates(np.sum(events, axis=0))


def baselines(pairs: Sequence[Pair], spans: Sequence[range], counts: Ints, background: int | None) -> dict[str, float]:
    """Returns the metrics of labelling every frame with the commonest event, or with all events if they may overlap."""
    frames = counts[:, 0, 1]
    events = [label for label in np.flatnonzero(frames).tolist() if label != background]
    if events and background is not None:
        events = [max(events, key=lambda label: frames[label])]
    marked = [as_runs([span.start, span.stop, label] for label in events) for span in spans]
    trivial = [(true, runs) for (true, _), runs in zip(pairs, marked)]
    figures = overall(class_counts(trivial, len(counts)), background)
    return {f"baseline_{name}": figures[name] for name in ("frame_f1", "segment_f1_50") if figures}


def mistakes(true: Ints, predicted: Ints) -> list[Mistake]:
    """Returns each stretch in which the true and the predicted classes differ, and neither changes."""
    differing = []
    spans = [(*run, side) for side, runs in enumerate((true, predicted)) for run in runs.tolist()]
    for first, stop, going in stretches(spans):
        sides = [sorted(label for _, _, label, side in going if side == wanted) for wanted in (0, 1)]
        if sides[0] != sides[1]:
            differing.append(Mistake(first, stop, *sides))
    return differing
