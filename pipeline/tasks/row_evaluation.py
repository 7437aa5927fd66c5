"""Validates a regression on rows. It keeps the targets, to compute the baseline error of predicting their mean."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from pipeline.plans import Receipt
from pipeline.records import Catalog
from pipeline.seeding import Ints, mix
from pipeline.tasks.evaluation import Evaluation, Ranks, Results

# Above MOST_NUMBERS target values, the baseline uses a sample of the rows. The sample has at least FEWEST_ROWS rows,
# however wide they are.
MOST_NUMBERS = 1_000_000
FEWEST_ROWS = 256


class RowEvaluation(Evaluation):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self.keys: list[Ints] = []  # a random number for each row, which is the same on any rank
        self.targets: list[np.ndarray] = []
        self.held = 0  # the number of rows kept

    def add_targets(self, receipt: Receipt, targets: Tensor) -> None:
        if not len(targets):
            return
        last = targets[:, -1].reshape(len(targets), -1)
        self.keys.append(mix(mix(0, receipt.items), receipt.frames[:, -1]))
        self.targets.append(last.float().numpy().copy())  # a view would keep the whole batch in memory
        self.held += len(last)
        if self.held > 2 * self._max_rows():
            self._subsample()

    def merge(self, world: Ranks) -> None:
        super().merge(world)
        self._subsample()
        self.keys = [keys for part in world.gather(self.keys) for keys in part]
        self.targets = [targets for part in world.gather(self.targets) for targets in part]
        self._subsample()

    def results(self) -> Results:
        results = super().results()
        if not self.targets:
            return results
        targets = np.ma.masked_invalid(np.concatenate(self.targets, dtype=np.float64))
        errors = abs(targets - targets.mean(0)).filled(0)  # as in `mae`, a missing target counts as no error
        return replace(results, means=results.means | {"baseline_mae": float(errors.mean())})

    def _max_rows(self) -> int:
        return max(MOST_NUMBERS // self.targets[0].shape[1], FEWEST_ROWS)

    def _subsample(self) -> None:
        """Keeps the rows with the lowest keys, sorted by key, so the sample does not depend on the ranks."""
        if not self.keys:
            return
        keys = np.concatenate(self.keys)
        kept = np.argsort(keys)[: self._max_rows()]
        self.keys = [keys[kept]]
        self.targets = [np.concatenate(self.targets)[kept]]
        self.held = len(kept)
