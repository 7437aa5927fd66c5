"""Keeps a few numbers for each item while a run trains, for `clipline audit`.

A step only queues a copy of its values to the CPU. They are added up now and then, for many steps at once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.loading.builder import BatchBuilder
from pipeline.plans import Receipt
from pipeline.records import Catalog
from pipeline.seeding import Ints
from pipeline.tasks.doubts import KINDS, Doubts, doubts
from pipeline.training.validation import Validation
from pipeline.training.world import World

ADD_EVERY = 128  # steps
# For each item: how often it was scored, the sums of its values, and its least margin with that margin's rival.
COLUMNS = {"count": 0, "loss": 0, "doubt": 0, "margin": 0, "least": np.inf, "rival": -1}
Rows = tuple[Ints, Ints, np.ndarray, Doubts | None]  # items, with the epochs in which they were scored, and the losses


class Tally:
    """The numbers of one split's items."""

    def __init__(self, catalog: Catalog, kind: str) -> None:
        self.catalog = catalog
        self.kind = kind
        self.columns = {name: np.full(len(catalog), first, np.float32) for name, first in COLUMNS.items()}

    def rows(self, items: Ints, epochs: Ints, losses: np.ndarray, scores: np.ndarray | None) -> Rows:
        return items, epochs, losses, None if scores is None else doubts(self.kind, self.catalog, items, scores)

    def add(self, rows: Rows) -> None:
        items, epochs, losses, judged = rows
        # A regression begins by predicting the mean, which would make every unusual number a suspect.
        weights = (epochs + 1.0) ** (2 if self.kind == "number" else 0)
        sums = {"count": 1, "loss": losses} | ({"doubt": judged.doubt, "margin": judged.margin} if judged else {})
        for name, values in sums.items():
            np.add.at(self.columns[name], items, (weights * values).astype(np.float32))
        if judged:
            margin = judged.margin.astype(np.float32)
            np.fmin.at(self.columns["least"], items, margin)
            is_least = margin == self.columns["least"][items]
            self.columns["rival"][items[is_least]] = judged.rival[is_least]


class ItemStats:
    """Every rank has the numbers of all ranks' clips, as of the last `add_up`."""

    def __init__(self, builders: Mapping[str, BatchBuilder], kind: str, world: World) -> None:
        self.tallies = {split: Tally(builder.catalog, kind) for split, builder in builders.items()}
        self.flipped = builders["train"].flipped_labels[:-1]
        self.names = ["loss", "scores"] if kind in KINDS else ["loss"]
        self.world = world
        self.steps: list[tuple[Ints, int, np.ndarray | None, list[Tensor]]] = []

    def queue(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        """Begins to copy a step's losses and scores to the CPU. They are there once the step's metrics are."""
        if "blended" in values and "scores" in values:  # by mixup. NaN keeps such a clip from counting.
            values = {**values, "scores": values["scores"].masked_fill(values["blended"][:, None], torch.nan)}
        names = [name for name in self.names if name in values and values[name].ndim <= 2] if "loss" in values else []
        return [values[name].to("cpu", non_blocking=True) for name in names]

    def add_step(self, receipt: Receipt, copies: list[Tensor]) -> None:
        if copies:
            self.steps.append((receipt.items, receipt.epoch, receipt.flips, copies))

    def add_up(self) -> None:
        """Adds up the steps since the last call. Every rank must call it."""
        rows = self._rows_of_steps() if self.steps else None
        self.steps = []
        for rank_rows in filter(None, self.world.gather(rows)):
            self.tallies["train"].add(rank_rows)

    def _rows_of_steps(self) -> Rows:
        step_items, step_epochs, flips, copies = zip(*self.steps)
        items = np.concatenate(step_items)
        epochs = np.repeat(step_epochs, list(map(len, step_items)))
        columns = [torch.cat(column).float().numpy() for column in zip(*copies)]
        losses = columns[0].ravel()
        if len(columns) == 1:
            return self.tallies["train"].rows(items, epochs, losses, None)
        scores = columns[1]
        if flips[0] is not None and scores.shape[1:] == self.flipped.shape:
            is_flipped = np.concatenate(flips)  # such a clip may have had another class than its item
            scores[is_flipped] = scores[is_flipped][:, self.flipped]
        counted = ~np.isnan(scores).any(1) if scores.ndim == 2 else slice(None)
        return self.tallies["train"].rows(items[counted], epochs[counted], losses[counted], scores[counted])

    def add_validation(self, validation: Validation, epoch: int) -> None:
        """Counts each item of a finished validation once."""
        if not validation.results or "loss" not in validation.whole.item_sums:
            return
        items, clips = np.array(sorted(validation.whole.clips.items())).T
        scores = validation.results.scores if np.array_equal(items, validation.results.items) else None
        tally = self.tallies["val"]
        losses = validation.whole.item_sums["loss"][items] / clips
        tally.add(tally.rows(items, np.full_like(items, epoch), losses, scores))

    def state(self) -> dict[str, Any]:
        self.add_up()
        return {
            split: {name: torch.from_numpy(column) for name, column in tally.columns.items()}
            for split, tally in self.tallies.items()
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        for split, columns in state.items():
            self.tallies[split].columns = {name: column.numpy().copy() for name, column in columns.items()}
