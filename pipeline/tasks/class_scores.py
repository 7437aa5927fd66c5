"""Metrics and predictions from a score for each class, where each item has one true class."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.plans import NO_LABEL
from pipeline.tasks.evaluation import Results

LISTED = 100  # above this many classes, a prediction lists only its best five, and scores.npy has the rest


def has_class_scores(results: Results) -> bool:
    return results.scores.shape[1:] == (len(results.catalog.classes),)


def best_classes(scores: np.ndarray) -> np.ndarray:
    """Returns each item's best class, or `NO_LABEL` if its scores are NaN, so that it never counts as right."""
    return np.where(np.isnan(scores).any(1), NO_LABEL, scores.argmax(1))


def metrics(results: Results) -> dict[str, float]:
    from sklearn.metrics import precision_recall_fscore_support

    if (results.catalog.labels == NO_LABEL).any():  # a test set without answers
        return {}
    labels = results.catalog.labels[results.items]
    scores = results.scores
    # Count the classes that rank above the true one. In a tie, the lower class number ranks first.
    true_scores = scores[np.arange(len(labels)), labels, None]
    ahead = ((scores > true_scores) | (scores == true_scores) & (np.arange(scores.shape[1]) < labels[:, None])).sum(1)
    ahead[np.isnan(true_scores[:, 0])] = scores.shape[1] + 5
    best = best_classes(scores)
    occurring = np.setdiff1d(np.append(labels, best), NO_LABEL)
    _, recall, f1, support = precision_recall_fscore_support(labels, best, labels=occurring, zero_division=0)
    # The baseline always predicts the commonest class. That class then has a recall of 1 and a precision equal to its
    # share of the items, and all other classes score 0.
    commonest = float(support.max() / len(labels))
    return results.means | {
        "top1": float(np.mean(ahead < 1)),
        "top5": float(np.mean(ahead < 5)),
        "macro_f1": float(f1.mean()),
        "mean_class_accuracy": float(recall[support > 0].mean()),
        "baseline_top1": commonest,
        "baseline_macro_f1": 2 * commonest / (commonest + 1) / int(np.count_nonzero(support)),
    }


def per_class(results: Results) -> dict[str, dict[str, float]]:
    labels = results.catalog.labels[results.items]
    classes = results.catalog.classes
    items = np.bincount(labels[labels != NO_LABEL], minlength=len(classes))
    right = np.bincount(labels[(labels == best_classes(results.scores)) & (labels != NO_LABEL)], minlength=len(classes))
    table = {classes[i]: {"items": int(items[i]), "top1": float(right[i] / items[i])} for i in np.flatnonzero(items)}
    return dict(sorted(table.items()))


def predictions(results: Results) -> Iterator[dict[str, Any]]:
    classes = results.catalog.classes
    labels = results.catalog.labels[results.items].tolist()
    for label, best, scores in zip(labels, best_classes(results.scores).tolist(), results.scores):
        truth, prediction = (None if number == NO_LABEL else classes[number] for number in (label, best))
        yield {"label": truth, "prediction": prediction, "scores": by_name(scores, classes)}


def by_name(scores: np.ndarray, classes: list[str]) -> dict[str, float]:
    """Returns one item's scores by class name, best first."""
    listed = np.arange(len(scores)) if len(scores) <= LISTED else np.sort(np.argpartition(-scores, 5)[:5])
    return {classes[i]: round(float(scores[i]), 6) for i in listed[np.argsort(-scores[listed], kind="stable")].tolist()}
