"""Adds up a task's values over clips, and its scores over each item's clips, on any number of ranks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from torch import Tensor

from pipeline.common.files import write_array, write_json_lines
from pipeline.plans import Receipt
from pipeline.records import Catalog
from pipeline.runs.folder import Run
from pipeline.seeding import Ints


class Ranks(Protocol):
    """The processes that validate together."""

    def gather(self, value: Any) -> list[Any]:
        """Returns the values of all ranks. Every rank gets the whole list."""


@dataclass(frozen=True, eq=False)
class Results:
    """Holds the results of a whole validation, from which a task computes its metrics and predictions."""

    catalog: Catalog  # the split, so the true classes are `catalog.labels[items]`
    means: dict[str, float]  # the mean of each of the task's values, over all clips
    items: Ints  # `[N]`, the numbers of the items that have scores, in order
    scores: np.ndarray  # `[N, ...]`, each item's mean score over its clips. A classifier's are probabilities.

    def take(self, rows: Ints) -> Self:
        """Returns the results of these rows, which may repeat. A subclass with more for each item must extend it."""
        return replace(self, items=self.items[rows], scores=self.scores[rows])


class Evaluation:
    """Adds up the batches of a validation. It averages the task's values over all clips, and its scores by item."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.sums: Counter[str] = Counter()  # the sum of each of the task's values
        self.counts: Counter[str] = Counter()  # the sums of the receipts' tallies
        self.clips: Counter[int] = Counter()  # the number of clips of each item
        self.scores: dict[int, np.ndarray] = {}  # summed over each item's clips
        self.item_sums: dict[str, np.ndarray] = {}  # each of the task's values, summed over each item's clips
        self.reasons: dict[str, str] = {}  # why this rank dropped clips, by their paths

    def add(self, receipt: Receipt, values: Mapping[str, Tensor]) -> None:
        """Adds the values that the task's `step` returned for one batch."""
        self.counts.update(receipt.tally)
        self.reasons |= {clip["path"]: clip["reason"] for clip in receipt.dropped}
        self.clips.update(receipt.items.tolist())
        self.sums.update({name: float(value.sum()) for name, value in values.items() if name != "scores"})
        for name in values.keys() - {"scores"}:
            if name not in self.item_sums:
                self.item_sums[name] = np.zeros(len(self.catalog))
            np.add.at(self.item_sums[name], receipt.items, values[name].numpy().reshape(-1))
        if "scores" in values:
            self.add_scores(receipt, values["scores"].numpy())

    def add_scores(self, receipt: Receipt, scores: np.ndarray) -> None:
        for item, row in zip(receipt.items.tolist(), scores):
            self.scores[item] = self.scores.get(item, 0) + row

    def add_targets(self, receipt: Receipt, targets: Tensor) -> None:
        """Receives `batch.targets`. Override it if your baseline needs them."""

    def merge(self, world: Ranks) -> None:
        """Adds up the totals of all ranks. The order is fixed, so every rank gets exactly the same numbers."""
        totals = map(added, zip(*world.gather((self.sums, self.counts, self.clips, self.scores, self.item_sums))))
        self.sums, self.counts, self.clips, self.scores, self.item_sums = totals

    def tally(self) -> dict[str, int]:
        return {"clips": self.clips.total(), "scored_items": len(self.clips)}

    def results(self) -> Results:
        """Returns the `Results` that are passed to the task's `metrics` and `predictions`."""
        items = sorted(self.scores)
        scores = np.empty((len(items), *np.shape(self.scores[items[0]] if items else 0)), np.float32)
        for row, item in enumerate(items):
            scores[row] = self.scores[item] / self.clips[item]
        means = {name: value / self.clips.total() for name, value in self.sums.items()}
        return Results(self.catalog, means, np.array(items, np.int64), scores)


def of_items(evaluation: Evaluation, results: Results, items: Ints) -> Results:
    """Returns the results that a validation of these scored items would have had. Items may repeat."""
    clips = sum(map(evaluation.clips.__getitem__, items.tolist()))
    means = {name: float(sums[items].sum()) / clips for name, sums in evaluation.item_sums.items()}
    taken = results.take(results.items.searchsorted(items)) if len(results.items) else results
    return replace(taken, means=means)


def located(results: Results, predictions: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields each prediction with its item's path and first frame added."""
    for item, prediction in zip(results.items.tolist(), predictions):
        yield {"path": results.catalog.path(item), "first_frame": int(results.catalog.firsts[item]), **prediction}


def write_predictions(folder: Path, results: Results, predictions: Iterator[dict[str, Any]]) -> None:
    files = Run(folder)
    mode = results.catalog.mode_of_copies(folder)  # a prediction may come with pictures
    write_json_lines(files.predictions, located(results, predictions), mode)
    write_array(files.scores, results.scores)


def added(parts: Iterable[Mapping[Any, Any]]) -> Any:
    """Sums the ranks' dicts key by key."""
    total: Counter[Any] = Counter()
    for part in parts:
        total.update(part)
    return total
