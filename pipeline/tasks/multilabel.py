"""`task=multilabel`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from pipeline.catalog.labels import Labels, ManyClasses
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.records import Catalog
from pipeline.settings import Share
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.class_scores import by_name
from pipeline.tasks.evaluation import Results


class Multilabel(Task):
    """Any number of classes for each item, each with its own probability. `labels` is `[B, classes]` of 0 and 1."""

    headline = ("map",)
    goal = "map"
    report_sections = ("tags",)

    threshold: Share = 0.5  # the probability from which a class is predicted

    def labels(self) -> Labels:
        return ManyClasses()

    def output_size(self, catalog: Catalog) -> int:
        if not catalog.classes:
            raise UserError("These items have no labels. Name a table with data.annotations, or add model=none.")
        return len(catalog.classes)

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        logits = outputs_of(network, batch)
        if batch.labels.ndim == 1:  # new files have no labels
            return {"scores": logits.sigmoid()}
        loss = binary_cross_entropy_with_logits(logits, batch.labels, reduction="none").mean(1)
        return {"loss": loss, "scores": logits.sigmoid()}

    def metrics(self, results: Results) -> dict[str, float]:
        """Averages over the classes that at least one item has. Precision is undefined for the others."""
        if not (table := self.per_class(results)):
            return {}
        return results.means | {
            "map": float(np.mean([row["average_precision"] for row in table.values()])),
            # If all items get the same score, a class's average precision is the fraction of items that have it.
            "baseline_map": float(np.mean([row["items"] for row in table.values()])) / len(results.items),
        }

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        from sklearn.metrics import average_precision_score

        table = {}
        for name, truth, scores in zip(results.catalog.classes, _truth(results).T, np.nan_to_num(results.scores).T):
            if truth.any():
                precision = float(average_precision_score(truth, scores))
                table[name] = {"items": int(truth.sum()), "average_precision": precision}
        return table

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        classes = results.catalog.classes
        truth = _truth(results)
        answered = truth.any()
        for row, scores in zip(truth, results.scores):
            chosen = sorted(np.flatnonzero(scores >= self.threshold), key=lambda number: -scores[number])
            yield {
                "label": [classes[number] for number in np.flatnonzero(row)] if answered else None,
                "prediction": [classes[number] for number in chosen],
                "scores": by_name(scores, classes) | {classes[i]: round(float(scores[i]), 6) for i in chosen},
            }

    def describe(self, prediction: Mapping[str, Any]) -> str:
        names = prediction["prediction"]
        return ";".join(names) + "\t" + ";".join(f"{prediction['scores'][name]:.3f}" for name in names)


def _truth(results: Results) -> np.ndarray:
    if "labels" not in results.catalog.columns:
        return np.zeros(results.scores.shape, bool)
    return np.asarray(results.catalog.columns["labels"][results.items]) > 0
