"""Adds up a task's values over clips, and its scores over each item's clips, on any number of ranks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from pipeline.records import NO_LABEL, Catalog, Receipt
from pipeline.training.world import World, added


class Evaluation:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.sums: Counter[str] = Counter()  # of the task's values
        self.counts: Counter[str] = Counter()  # from the receipts
        self.clips: Counter[int] = Counter()  # of each item
        self.scores: dict[int, np.ndarray] = {}  # summed over each item's clips

    def add(self, receipt: Receipt, values: Mapping[str, Tensor]) -> None:
        self.counts.update(receipt.tally)
        self.clips.update(receipt.items.tolist())
        self.sums.update({name: float(value.sum()) for name, value in values.items() if name != "scores"})
        for item, scores in zip(receipt.items.tolist(), values.get("scores", ())):
            self.scores[item] = self.scores.get(item, 0) + scores.numpy()

    def merge(self, world: World) -> None:
        """Adds up all ranks' clips, in one order, so that every rank gets the very same numbers."""
        totals = map(added, zip(*world.gather((self.sums, self.counts, self.clips, self.scores))))
        self.sums, self.counts, self.clips, self.scores = totals

    def metrics(self) -> dict[str, float]:
        """Means over the clips and, as `top1` and `top5`, over the items."""
        metrics: dict[str, float] = {"clips": self.clips.total(), "scored_items": len(self.clips)}
        labels = self.catalog.labels
        if self.scores and (labels == NO_LABEL).any():  # a test set without answers
            return metrics
        metrics |= {name: value / self.clips.total() for name, value in self.sums.items()}
        for k in (1, 5) if self.scores else ():
            metrics[f"top{k}"] = float(np.mean([labels[item] in self._best(item, k) for item in self.scores]))
        return metrics

    def predictions(self, top: int = 5) -> Iterator[dict[str, Any]]:
        classes = self.catalog.classes
        for item in sorted(self.scores):
            label, best, first = self.catalog.labels[item], self._best(item, top), int(self.catalog.firsts[item])
            yield {
                "path": self.catalog.path(item),
                "first_frame": first,
                "label": None if label == NO_LABEL else classes[label],
                "prediction": classes[best[0]],
                "scores": {classes[i]: round(float(self.scores[item][i]) / self.clips[item], 6) for i in best},
            }

    def per_class(self) -> dict[str, dict[str, float]]:
        labelled = [each for each in self.predictions(top=1) if each["label"] is not None]
        items = Counter(each["label"] for each in labelled)
        right = Counter(each["label"] for each in labelled if each["label"] == each["prediction"])
        return {name: {"items": items[name], "top1": right[name] / items[name]} for name in sorted(items)}

    def _best(self, item: int, count: int) -> np.ndarray:
        return np.argsort(-self.scores[item], kind="stable")[:count]
