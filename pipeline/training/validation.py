"""Scores one pass over a split. For a mix of datasets, it also scores each dataset separately."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from operator import itemgetter
from pathlib import Path

import numpy as np
from torch import Tensor

from pipeline.catalog.splits import BadLimit
from pipeline.common.files import printable
from pipeline.loading.batch import Batch
from pipeline.records import Catalog
from pipeline.tasks.evaluation import Evaluation, Results, added, write_predictions
from pipeline.training.runner import Runner
from pipeline.training.world import World

log = logging.getLogger(__name__)


class Validation:
    """Adds up the batches of one validation. Without a runner, it only counts the clips."""

    def __init__(self, runner: Runner | None, catalog: Catalog) -> None:
        self.runner = runner
        self.catalog = catalog
        self.whole = runner.task.evaluation(catalog) if runner else Evaluation(catalog)
        self.parts = {name: runner.task.evaluation(catalog) for name in catalog.parts()} if runner else {}
        self.dropped: Counter[str] = Counter()  # the damaged clips of each part
        self.results: Results | None = None  # set by `finish`, if anything was scored
        self.pending: tuple[Batch, Callable[[], Mapping[str, Tensor]]] | None = None

    def add(self, batch: Batch) -> None:
        """Scores a batch. Its values are read only once the next batch is queued, so the device does not wait."""
        queued = self.runner.measure_later(batch) if self.runner else dict
        self._add_pending()
        self.pending = batch, queued

    def _add_pending(self) -> None:
        if self.pending:
            batch, values = self.pending
            self.pending = None
            self.add_values(batch, values())

    def add_values(self, batch: Batch, values: Mapping[str, Tensor]) -> None:
        """Adds a batch that the network has been run on already."""
        items = batch.receipt.items
        self.whole.add(batch.receipt, values)
        if batch.targets is not None:
            self.whole.add_targets(batch.receipt, batch.targets)
        for name, evaluation in self.parts.items():
            self.dropped[name] += sum(clip["path"].startswith(f"{name}/") for clip in batch.receipt.dropped)
            part = self.catalog.parts()[name]
            rows = np.flatnonzero((part.start <= items) & (items < part.stop))
            if len(rows):
                receipt = batch.receipt.map(itemgetter(rows))
                evaluation.add(receipt, {key: value[rows] for key, value in values.items()})
                if batch.targets is not None:
                    evaluation.add_targets(receipt, batch.targets[rows])

    def finish(self, world: World) -> dict[str, float]:
        """Adds up the ranks, and returns the metrics. A part's metrics end in its name, as in "top1/wild"."""
        self._add_pending()
        for evaluation in (self.whole, *self.parts.values()):
            evaluation.merge(world)
        self.dropped = added(world.gather(self.dropped)) if self.parts else self.dropped
        metrics: dict[str, float] = {**self.whole.tally()}
        if self.runner and self.whole.clips:
            self._name_not_finite()
            self.results = self.whole.results()
            metrics |= self.runner.task.metrics(self.results)
            for name, evaluation in self.parts.items():
                part_metrics = self.runner.task.metrics(evaluation.results()) if evaluation.clips else {}
                metrics |= {f"{key}/{name}": value for key, value in part_metrics.items()}
        return metrics

    def _name_not_finite(self) -> None:
        items = np.flatnonzero(~np.isfinite(self.whole.item_sums.get("loss", np.zeros(0))))
        if len(items):
            paths = ", ".join(printable(self.catalog.path(item)) for item in items[:3])
            cause = "the weights are" if len(items) == len(self.whole.clips) else "their values are"
            log.warning(
                f"The loss is not finite for {len(items):,} items, such as {paths}. Most likely {cause} at fault."
            )

    def require_enough(self, limit: BadLimit, split: str) -> None:
        """Raises if too much of the split or of one of its parts could not be scored. Call it after `finish`."""
        if self.runner:
            dropped = self.whole.counts["dropped_clips"]
            limit.check(split, dropped, dropped + self.whole.clips.total())
            for name, part in self.parts.items():
                limit.check(split, self.dropped[name], self.dropped[name] + part.clips.total(), f' of "{name}"')

    def write_predictions(self, folder: Path) -> None:
        if self.runner and self.results:
            write_predictions(folder, self.results, self.runner.task.predictions(self.results))
