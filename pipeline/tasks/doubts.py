"""Measures how much scores contradict labels. The audit ranks items by that."""

from typing import NamedTuple

import numpy as np

from pipeline.records import Catalog
from pipeline.seeding import Ints

KINDS = ("one class", "many classes", "number")  # of the labels that it can judge


class Doubts(NamedTuple):
    """Each has a value for each row of scores."""

    doubt: np.ndarray  # 1 minus the label's score, for tags the worst one's, or the prediction minus the number
    margin: np.ndarray  # how far the label's score is ahead of the rival's
    rival: Ints  # the best other class, or the tag that is contradicted most


def doubts(kind: str, catalog: Catalog, items: Ints, scores: np.ndarray) -> Doubts | None:
    """Compares scores with the items' labels of this `kind`. Returns None if the scores do not fit such labels."""
    rows = np.arange(len(items))
    if kind == "number" and "targets" in catalog.columns and scores.shape[1:] == (1,):
        errors = scores[:, 0] - np.asarray(catalog.columns["targets"][items])
        return Doubts(errors, -abs(errors), np.zeros_like(rows))
    if scores.shape[1:] != (len(catalog.classes),) or not catalog.classes:
        return None
    if kind == "many classes" and "labels" in catalog.columns:
        errors = abs(scores - np.asarray(catalog.columns["labels"][items]))
        return Doubts(errors.max(1), 1 - 2 * errors.max(1), errors.argmax(1))
    if kind == "one class":
        labels = catalog.labels[items]
        others = scores.copy()
        others[rows, labels] = -np.inf
        return Doubts(1 - scores[rows, labels], scores[rows, labels] - others.max(1), others.argmax(1))
    return None
