"""`sampler=weighted`: items in proportion to weights that training may change from one epoch to the next.

A *phase* is the time for which one set of weights holds. Each is a file, which workers and replays read.
"""

import shutil
import tempfile
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from pipeline.common.files import atomic, remove_stale_partials, require_format
from pipeline.errors import UserError
from pipeline.sampling.catch_up import CatchUp, fair_counts
from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.strided_starts import StridedStarts
from pipeline.seeding import Ints, derive
from pipeline.storage.folders import file_stamp

FORMAT = 1


class Phase(NamedTuple):
    epoch: int  # its first
    weights: np.ndarray  # of the pool's items
    drawn: Ints  # the clips that each gave before it
    owed: np.ndarray  # how far that falls short of its shares so far


class WeightedOrder(Order):
    adjustable = True

    def __init__(self, sampler: Any, pool: Pool) -> None:
        assert pool.catalog is not None
        super().__init__(sampler, pool)
        self.catalog, self.steps_per_epoch = pool.catalog, pool.steps_per_epoch or self.steps_per_pass
        everything = np.arange(len(self.catalog))
        given = self.catalog.columns[sampler.column][everything] if sampler.column else np.ones(len(everything))
        weights = self._checked(given, f'The column "{sampler.column}"')
        self.first_phase = Phase(0, weights, np.zeros(len(pool), np.int64), np.zeros(len(pool)))
        self.folder = Path(tempfile.mkdtemp(prefix="clipline-weights-"))  # until there is a run to keep them
        self.remove_folder: Any = Finalize(self, shutil.rmtree, (self.folder, True), exitpriority=0)
        self.current: tuple[Phase, StridedStarts | CatchUp] | None = None
        self.stamp: object = None  # of its file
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
        if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
            raise UserError(f"{what}: {self.catalog.path(wrong[0])} has {weights[wrong[0]]}. A weight is 0 or more.")
        if not (weights := weights[self.pool.items]).any():
            raise UserError(f"{what}: every weight is 0, so there is nothing to draw.")
        for members, share in self.pool.shares:  # in a mix, the weights count within each dataset
            if largest := weights[members].max():
                weights[members] *= share / largest / (weights[members] / largest).sum()
        return weights

    def draw(self, step: int) -> tuple[Ints, Ints]:
        phase, combs = self._in_force(step // self.steps_per_epoch)
        begin = self._clips_of(phase, step)
        items, earlier = combs.draw(begin, begin + self.batch_length(step))
        return items, self.pool.walk(items, phase.drawn[items] + earlier)

    def stand_in(self, step: int, number: int) -> int:
        """By weight too, so that an item of weight 0 is never used."""
        return self._in_force(step // self.steps_per_epoch)[1].item_at(number)

    def _clips_of(self, phase: Phase, step: int) -> int:
        """Before this step."""
        return self.clips_before(step) - self.clips_before(phase.epoch * self.steps_per_epoch)

    def _in_force(self, epoch: int) -> tuple[Phase, StridedStarts | CatchUp]:
        """The folder is looked at once an epoch, and a phase whose file has not changed is not set up again."""
        if epoch != self.looked_up or not self.current:
            first = max((each for each in self._epochs() if each <= epoch), default=None)
            stamp = None if first is None else (first, file_stamp(self._path(first)))
            if not self.current or stamp != self.stamp:
                phase = self.first_phase if first is None else self._read(first)
                self.current, self.stamp = (phase, self._sequence(phase)), stamp
            self.looked_up = epoch
        return self.current

    def _sequence(self, phase: Phase) -> StridedStarts | CatchUp:
        combs = StridedStarts(phase.weights, self.pass_size, derive(self.pool.seed, "weights", phase.epoch))
        if phase.epoch == 0 or self.steps_per_epoch >= self.steps_per_pass:
            return combs
        first_epoch = self._clips_of(phase, (phase.epoch + 1) * self.steps_per_epoch)
        return CatchUp(combs, phase.weights, phase.owed, first_epoch, self.pool.seed)

    def set_weights(self, epoch: int, weights: Any) -> None:
        phase = self.first_phase._replace(epoch=epoch, weights=self._checked(weights, "The weights"))
        if epoch:
            before, sequence = self._in_force(epoch - 1)
            clips = self._clips_of(before, epoch * self.steps_per_epoch)
            counts = sequence.counts(clips)
            owed = before.owed + fair_counts(before.weights, clips) - counts
            phase = phase._replace(drawn=before.drawn + counts, owed=owed)
        self._write(phase)

    def keep_in(self, folder: Path) -> None:
        if self.remove_folder:
            self.remove_folder()
        self.folder = folder

    def state(self, step: int) -> dict[str, Any]:
        """The phase in force, and any that has been set for the next epoch."""
        epochs = self._epochs()
        first = max((each for each in epochs if each <= step // self.steps_per_epoch), default=0)
        phases = [self._read(each) for each in epochs if each >= first]
        return {"phases": [[epoch, *(array.tobytes() for array in arrays)] for epoch, *arrays in phases]}

    def restore(self, state: dict[str, Any]) -> None:
        """With a "step" to go on from, the folder's own weights up to that step's epoch stand, unless replaced."""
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
        if self.current and self.current[0].epoch == phase.epoch:  # a file's times are too coarse to show this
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
