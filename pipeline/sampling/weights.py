"""Draws items in proportion to weights, which training may change from one epoch to the next.

A weight column, `set_weights`, balanced classes and the shares of a mix all become one weight for each item, so this
one order serves them all. A *phase* is the period in which one set of weights applies. Each phase that training sets is
saved as a file, which workers and replays read.
"""

import math
import shutil
import tempfile
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zipfile import BadZipFile

import numpy as np

from pipeline.common.files import atomic, remove_stale_partials, require_format
from pipeline.errors import UserError
from pipeline.sampling.catch_up import CatchUp, fair_counts
from pipeline.sampling.order import Order, Passes
from pipeline.sampling.pool import Pool
from pipeline.sampling.regrouped import Regrouped
from pipeline.sampling.strided_starts import Draws, StridedStarts
from pipeline.seeding import Ints, derive
from pipeline.storage.folders import file_stamp

FORMAT = 1


class Weighing(NamedTuple):
    """What a sampler asks of a weighted order."""

    adjustable: bool  # whether training may set new weights
    column: str | None  # the column that holds each item's initial weight
    equal_classes: bool
    block: int | None
    together: int  # the clips that one draw of an item gives


class WeighsItems(Passes, Protocol):
    def item_weighing(self) -> Weighing: ...


class Phase(NamedTuple):
    epoch: int  # the phase's first epoch
    weights: np.ndarray  # one for each item of the pool
    drawn: Ints  # how often each item was drawn before this phase
    owed: np.ndarray  # each item's deficit: its fair share of the draws so far, minus `drawn`


class WeightedOrder(Order):
    def __init__(self, sampler: WeighsItems, pool: Pool, *, steps_per_pass: int | None = None) -> None:
        assert pool.catalog is not None
        self.weighing = sampler.item_weighing()
        self.together = self.weighing.together
        pass_size = StridedStarts.pass_size(sampler.size(pool) // self.together) * self.together
        super().__init__(sampler, pool, pass_size=pass_size, steps_per_pass=steps_per_pass)
        self.adjustable = self.weighing.adjustable
        self.catalog = pool.catalog
        self.steps_per_epoch = pool.steps_per_epoch or self.steps_per_pass

        column = self.weighing.column
        given = self.catalog.columns[column][np.arange(len(self.catalog))] if column else np.ones(len(self.catalog))
        weights = self._in_shares(self._checked(given, f'The column "{column}"'))
        self.first_phase = Phase(0, weights, np.zeros(len(pool), np.int64), np.zeros(len(pool)))
        self.folder = Path(tempfile.mkdtemp(prefix="clipline-weights-"))  # until `keep_in` gives a run's folder
        self.remove_folder: Any = Finalize(self, shutil.rmtree, (self.folder, True), exitpriority=0)
        self.current: tuple[Phase, Draws] | None = None
        self.stamp: object = None  # identifies the file that `current` was read from
        self.looked_up: int | None = None  # the epoch that `current` is for

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"remove_folder": None, "current": None}

    def _checked(self, given: Any, what: str) -> np.ndarray:
        try:
            weights = np.asarray(given.tolist() if hasattr(given, "tolist") else given, np.float64)
        except (TypeError, ValueError, RuntimeError):  # the last is torch's, for tensors with a gradient in a list
            raise UserError(f"{what} must hold a plain number for each item.") from None
        if weights.shape != (len(self.catalog),):
            raise UserError(
                f"{what} must hold one number for each of the {len(self.catalog):,} items, not {list(weights.shape)}."
            )
        wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
        if len(wrong):
            raise UserError(f"{what}: {self.catalog.path(wrong[0])} has {weights[wrong[0]]}. A weight is 0 or more.")
        weights = weights[self.pool.items]
        if not weights.any():
            raise UserError(f"{what}: every weight is 0, so there is nothing to draw.")
        return weights

    def _in_shares(self, weights: np.ndarray) -> np.ndarray:
        """Rescales the weights so that each dataset of a mix keeps its share.

        With `equal_classes`, the classes of a dataset get equal shares too. The given weights then apply within a
        class.
        """
        if self.weighing.equal_classes:
            for members, _ in self.pool.shares or [(np.arange(len(weights)), 1)]:
                _, classes = np.unique(self.pool.labels[members], return_inverse=True)
                scaled = weights[members] / (weights[members].max() or 1)  # so that no sum overflows
                totals = np.bincount(classes, scaled)
                weights[members] = scaled / np.where(totals, totals, 1)[classes]
        for members, share in self.pool.shares:
            if largest := weights[members].max():
                weights[members] *= share / largest / (weights[members] / largest).sum()
        return weights

    def draw(self, step: int) -> tuple[Ints, Ints]:
        phase, draws = self._phase_at(step // self.steps_per_epoch)
        items, earlier = draws.draw(self._place(phase, step), self._place(phase, step + 1))
        clips = (phase.drawn[items] + earlier)[:, None] * self.together + np.arange(self.together)
        items = items.repeat(self.together)
        return items, self.pool.walk(items, clips.ravel())

    def stand_in(self, step: int, number: int) -> int:
        """Picks the replacement by weight, so that an item of weight 0 is never used."""
        _, draws = self._phase_at(step // self.steps_per_epoch)
        return draws.item_at(number)

    def reuse_until(self, step: int) -> int:
        if not self.weighing.block:
            return super().reuse_until(step)
        return step + math.ceil(self.steps_per_pass * self.weighing.block / len(self.pool)) + 1

    def _place(self, phase: Phase, step: int) -> int:
        """Returns the position at which this step begins in the phase's draws."""
        return (self.clips_before(step) - self.clips_before(phase.epoch * self.steps_per_epoch)) // self.together

    def _phase_at(self, epoch: int) -> tuple[Phase, Draws]:
        """Returns the phase that applies in this epoch, and its draws.

        It checks the folder once an epoch, and reuses the current phase if that phase's file has not changed.
        """
        if epoch != self.looked_up or not self.current:
            first = max((start for start in self._epochs() if start <= epoch), default=None)
            stamp = None if first is None else (first, file_stamp(self._path(first)))
            if not self.current or stamp != self.stamp:
                phase = self.first_phase if first is None else self._read(first)
                self.current = phase, self._draws(phase)
                self.stamp = stamp
            self.looked_up = epoch
        return self.current

    def _draws(self, phase: Phase) -> Draws:
        seed = derive(self.pool.seed, "weights", phase.epoch)
        draws = self._by_weight(phase.weights, self.pass_size, self.pool.batch_size, seed)
        if length := self._catch_up_length(phase):
            return CatchUp(draws, phase.weights, phase.owed, length, self.pool.seed)
        return draws

    def _by_weight(self, weights: np.ndarray, clips: int, batch_size: int, seed: int) -> Draws:
        """Returns weighted draws in passes of about `clips` clips, grouped into blocks if `sampler.block` is set."""
        pass_size = StridedStarts.pass_size(clips // self.together)
        draws = StridedStarts(weights, pass_size, seed)
        if not self.weighing.block:
            return draws
        rows = math.ceil(clips / batch_size * self.weighing.block / len(self.pool))
        return Regrouped(draws, pass_size, rows=min(rows, pass_size), columns=batch_size // self.together)

    def _catch_up_length(self, phase: Phase) -> int:
        """Returns how many draws repay deficits: those of the phase's first epoch.

        It returns 0 for a phase that begins at epoch 0, and if the weights cannot change more often than once a pass.
        """
        if phase.epoch == 0 or self.steps_per_epoch >= self.steps_per_pass:
            return 0
        return self._place(phase, (phase.epoch + 1) * self.steps_per_epoch)

    def set_weights(self, epoch: int, weights: Any) -> None:
        if not self.adjustable:
            return super().set_weights(epoch, weights)
        weights = self._in_shares(self._checked(weights, "The weights"))
        phase = self.first_phase._replace(epoch=epoch, weights=weights)
        if epoch:
            before, draws = self._phase_at(epoch - 1)
            counts = draws.counts(self._place(before, epoch * self.steps_per_epoch))
            owed = before.owed + fair_counts(before.weights, int(counts.sum())) - counts
            phase = phase._replace(drawn=before.drawn + counts, owed=owed)
        self._write(phase)

    def keep_in(self, folder: Path) -> None:
        if self.remove_folder:
            self.remove_folder()
        self.folder = folder
        self.forget()

    def state(self, step: int) -> dict[str, Any]:
        """Returns the phase that applies at this step, and any phase that has been set for the next epoch."""
        epochs = self._epochs()
        first = max((start for start in epochs if start <= step // self.steps_per_epoch), default=0)
        phases = [self._read(start) for start in epochs if start >= first]
        return {"phases": [[epoch, *(array.tobytes() for array in arrays)] for epoch, *arrays in phases]}

    def restore(self, state: dict[str, Any]) -> None:
        """Writes the state's phases to the folder, and deletes the folder's later phases.

        If the state has a "step" to resume from, the folder's phases up to that step's epoch stay, unless the state
        replaces them.
        """
        phases = [
            Phase(epoch, np.frombuffer(weights), np.frombuffer(drawn, np.int64), np.frombuffer(owed))
            for epoch, weights, drawn, owed in state.get("phases", ())
        ]
        last = phases[0].epoch if phases else -1
        if step := state.get("step"):
            last = step // self.steps_per_epoch if "phases" in state else -(-step // self.steps_per_epoch)
        remove_stale_partials(self.folder)
        for epoch in self._epochs():
            if epoch > last and epoch not in [phase.epoch for phase in phases]:
                self._path(epoch).unlink(missing_ok=True)
        for phase in phases:
            self._write(phase)

    def forget(self) -> None:
        self.looked_up = None

    def _path(self, epoch: int) -> Path:
        return self.folder / f"epoch{epoch}.npz"

    def _epochs(self) -> list[int]:
        return sorted(int(path.stem.removeprefix("epoch")) for path in self.folder.glob("epoch*.npz"))

    def _write(self, phase: Phase) -> None:
        if self.current and self.current[0].epoch == phase.epoch:  # a file's timestamp may miss the rewrite
            self.current = None
        with atomic(self._path(phase.epoch), shared=True) as partial, open(partial, "wb") as file:
            np.savez(file, format=FORMAT, weights=phase.weights, drawn=phase.drawn, owed=phase.owed)

    def _read(self, epoch: int) -> Phase:
        try:
            with np.load(self._path(epoch), allow_pickle=False) as file:
                require_format(int(file["format"]), FORMAT, self._path(epoch))
                phase = Phase(epoch, file["weights"], file["drawn"], file["owed"])
        except (BadZipFile, KeyError, ValueError, EOFError):
            raise UserError(f"{self._path(epoch)} is damaged, so the weights of that epoch are lost.") from None
        if len(phase.weights) != len(self.pool):
            raise UserError(
                f"{self._path(epoch)} has {len(phase.weights):,} weights, and there are {len(self.pool):,} items."
            )
        return phase
