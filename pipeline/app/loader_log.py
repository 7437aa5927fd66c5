"""The folder of a `pipeline.DataLoader`: a run that holds only its settings, its items and its mapping log."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pipeline.app.config import as_stored, as_yaml
from pipeline.app.job import Job
from pipeline.app.keys import named_modules
from pipeline.catalog.sources.base import Splits
from pipeline.common.files import cut_lines, hold_lock
from pipeline.common.outputs import keep_backup
from pipeline.errors import UserError
from pipeline.plans import Receipt
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.identity import fixed_settings
from pipeline.runs.mapping_log import MappingLog
from pipeline.runs.record import RunStart, dataset_facts

# The number of epochs that each folder's training loader has finished. A validation loader works out from this which
# validation it is giving, because trainers neither restore it nor tell it about a trial run.
_trained: dict[Path, int] = {}


class LoaderLog:
    def __init__(
        self, folder: Path, split: str, job: Job, values: dict[str, Any], splits: Splits, *, ranks_are_given: bool
    ) -> None:
        self.run = Run(folder.expanduser().absolute())
        self.split = split
        self.values = values
        self.splits = replace(
            splits, catalogs={name: catalog for name, catalog in splits.catalogs.items() if name in ("train", "val")}
        )
        self.fixed = fixed_settings(job, values)
        if self.run.metrics.exists():
            raise UserError(f"{self.run} holds a run of Clipline's own loop. Give the loader another folder.")
        start = RunStart(self.run, "auto")
        start.refuse_foreign_files([*self.run.description(), self.run.summary])
        start.refuse_another_run(as_stored(values), self.fixed, self.splits)
        self.log: MappingLog | None = None
        self.files = ExitStack()
        self.ranks_are_given = ranks_are_given  # if so, several processes may have the same rank
        self.recorded = self.trial = False
        self.steps = 0  # the number of steps in the log, as far as this process knows

    def note_trained(self, epochs: int) -> None:
        _trained[self.run.folder] = epochs

    def begin_validation(self, steps_per_epoch: int) -> int | None:
        """Returns the number of the validation that begins now, or None if no training loader shares the folder.

        Each finished epoch has at most one validation. One before the first epoch is a trial, and is not logged.
        """
        if (trained := _trained.get(self.run.folder)) is None:
            return None
        if not self.recorded:
            self.steps = max((line["step"] + 1 for line in read_lines(self.run.mapping_log(self.split, 0))), default=0)
        self.trial = trained == 0
        return min(self.steps // steps_per_epoch, max(trained - 1, 0))

    def open(self, step: int, rank: int, world_size: int) -> Self:
        """Cuts the log back to this step. Each file is cut by one rank, even if an earlier job had more ranks."""
        is_writer = not self.ranks_are_given or self._claim(rank)
        if is_writer and rank == 0 and not self.recorded:
            facts = dataset_facts(self.splits, ()) | {"ranks": world_size, "device": "cpu", "fixed": self.fixed}
            modules = named_modules(self.values)
            RunStart(self.run, "auto").record(as_yaml(self.values), [], facts, self.splits, modules, step=step)
        self.recorded = True
        if self.trial:  # a trial may run before a resumed trainer has restored its training loader
            return self
        self.steps = step
        if not is_writer:
            return self
        for path in self.run.mapping_logs(self.split):
            if int(path.stem.removeprefix("rank")) % world_size == rank:
                if step == 0 and path.stat().st_size:  # no state was loaded, so this may be another experiment
                    keep_backup(path)
                cut_lines(path, lambda line: line["step"] < step)
        self.log = self.files.enter_context(MappingLog(self.run.folder, self.split, rank))
        return self

    def keep_weights(self) -> None:
        """Backs up the items' weights that belong to an earlier log, before a start from step 0 removes them."""
        for path in self.run.weights.glob("epoch*.npz"):
            with suppress(FileNotFoundError):  # another rank has backed it up and removed it
                keep_backup(path)

    def _claim(self, rank: int) -> bool:
        """Returns whether this process may write the rank's log.

        If several processes share a rank, as under tensor parallelism, only the first to ask does.
        """
        self.run.mappings.mkdir(parents=True, exist_ok=True)
        return hold_lock(self.run.mappings / f".{self.split}-rank{rank}.lock", self.files)

    def write(self, receipt: Receipt, *, filled: bool) -> None:
        if self.log:
            self.log.write(receipt, **({"filler": True} if filled else {}))
        if not self.trial:
            self.steps = receipt.step + 1

    def close(self) -> None:
        self.files.close()
        self.log = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"log": None, "files": ExitStack()}
