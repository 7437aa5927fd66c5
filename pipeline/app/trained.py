"""A run's trained model, ready to score other items."""

import logging
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from pipeline.app.config import saved_config
from pipeline.app.job import Job
from pipeline.catalog.indexes import index_files
from pipeline.catalog.items import make_catalog, usable_items
from pipeline.common.files import home
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog, Entry, Reader
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.folder import Run
from pipeline.training.learner import Runner, build_network
from pipeline.training.validation import Validation
from pipeline.training.world import USE_THE_CPU, World

log = logging.getLogger(__name__)
THIS_MACHINE = ("device=null", "autocast=null")  # in place of the run's own
ROOT = Path("/")  # new files may lie anywhere


class FittingRunner(Runner):
    """Takes batches in ever more parts until they fit, because this GPU may be smaller than the run's own."""

    def measure(self, batch: Batch) -> dict[str, torch.Tensor]:
        while True:
            try:
                return super().measure(batch)
            except torch.OutOfMemoryError:
                if self.accumulate >= len(batch):
                    raise UserError(f"The GPU is out of memory, even for one clip at a time. {USE_THE_CPU}") from None
            self.accumulate = min(2 * self.accumulate, len(batch))
            log.warning(f"The GPU is out of memory, so each batch is now taken in {self.accumulate} parts.")


class Trained:
    def __init__(self, folder: Path, checkpoint: str | None = None, overrides: Iterable[str] = ()) -> None:
        self.run = Run(folder)
        self.job = Job.of(saved_config(folder, [*THIS_MACHINE, *overrides]), training=False)
        self.classes: list[str] = self.run.read_record()["classes"]
        if not self.job.model.trains:
            raise UserError(f"{folder} was run with model=none, so it has no model.")
        self.checkpoint = self._find_checkpoint(checkpoint)
        self.network: Network | None = None  # if set, it is used in place of a new one from the checkpoint

    def _find_checkpoint(self, choice: str | None) -> Path:
        for path in [self.run.checkpoint(choice), Path(choice)] if choice else [self.run.best_checkpoint()]:
            if path and path.is_file():
                return path
        raise UserError(f"{self.run} has no checkpoint {choice or 'yet'}. --checkpoint takes best, last or a file.")

    @cached_property
    def state(self) -> dict[str, Any]:
        state = load_checkpoint(self.checkpoint)
        if state["classes"] != self.classes or "model" not in state:
            raise UserError(f"{self.checkpoint} is from a run with other classes, or with no model.")
        return state

    def builder(self, catalog: Catalog, views: int, crops: int, world: World) -> BatchBuilder:
        """One pass over several views of each item, where the run's sampler and collate function have any."""
        job = self.job.for_validation()
        collate = job.collate.with_crops(crops)
        repeats = crops if collate else 1
        changes: dict[str, Any] = {"steps_per_epoch": None}
        if sampler := job.sampler.with_views(views, repeats):
            batch_size = -(-job.batch_size // repeats) * repeats  # a clip's slot decides its crop
            changes |= {"sampler": sampler, "collate": collate or job.collate, "batch_size": batch_size}
        return job.model_copy(update=changes).build_on(catalog, world)

    def runner(self, builder: BatchBuilder, world: World) -> Runner:
        job = self.job
        network = self.network or build_network(job.model, job.task, builder, fresh=False)
        device = world.device(job.device)
        runner = FittingRunner(network, job.task, device, autocast=job.autocast, accumulate=job.accumulate)
        if not self.network:
            runner.restore(self.state)
        return runner

    def score(self, catalog: Catalog, views: int, crops: int, world: World) -> Validation:
        """The caller finishes it."""
        builder = self.builder(catalog, views, crops, world)
        try:  # a whole long item may not fit
            self.job.loader.memory([builder], steps=builder.schedule.steps_per_pass)
        except UserError as error:
            raise UserError(
                f"{str(error).partition(' Lower ')[0]} Add --views 1 --crops 1, or cut the files."
            ) from None
        validation, steps = Validation(self.runner(builder, world), catalog), builder.schedule.steps_per_pass
        with self.job.loader.open(builder, range(steps)) as batches:
            for batch in tqdm(batches, "Scoring", steps, leave=False, disable=True if world.rank else None):
                validation.add(batch)
        return validation


class NewFiles:
    """Files, and those in folders, as a catalog without labels. `failures` has the reason for each unusable one."""

    def __init__(self, trained: Trained, given: Iterable[str | os.PathLike[str]]) -> None:
        data, paths = trained.job.data, list(map(Path, given))
        # Of a mix's readers, the one that knows most of these files. One call takes one kind of file.
        found = [(reader, _with_folders_opened(paths, reader)) for reader in data.readers()]
        reader, files = max(found, key=lambda pair: sum(file.suffix.lower() in pair[0].suffixes for file in pair[1]))
        # From the catalog's paths to the user's own spelling.
        self.names = {str(file.absolute().relative_to(ROOT)): str(file) for file in files}
        verdicts = index_files(ROOT, self.names, reader, home() / "indexes", workers=None, timeout=data.timeout)
        items, excluded = usable_items([Entry(path) for path in self.names], verdicts, reader)
        self.catalog = make_catalog(ROOT, reader, trained.classes, items)
        self.failures = {self.names[entry.path]: reason for entry, reason in excluded}

    def name(self, item: int) -> str:
        return self.names[self.catalog.path(item)]

    def raise_failures(self) -> None:
        if self.failures:
            raise UserError("\n".join(f"{name}: {reason}." for name, reason in self.failures.items()))


def _with_folders_opened(paths: list[Path], reader: Reader) -> list[Path]:
    files = []
    for path in paths:
        inside = [path / name for name in reader.find(path)] if path.is_dir() else []
        files += inside or [path]
    return files


def predictions(trained: Trained, files: NewFiles, views: int, crops: int) -> Iterator[dict[str, Any]]:
    """A record for each usable file, with its "path" and its "prediction"."""
    if not len(files.catalog):
        return
    evaluation = trained.score(files.catalog, views, crops, World()).whole
    if evaluation.clips and not evaluation.scores:
        raise UserError(f"The task of {trained.run} makes no prediction for a file as a whole. Use clipline evaluate.")
    files.failures |= {
        files.name(item): "damaged" for item in range(len(files.catalog)) if item not in evaluation.clips
    }
    if evaluation.scores:
        results = evaluation.results()
        for item, record in zip(results.items.tolist(), trained.job.task.predictions(results)):
            yield {"path": files.name(item), **{key: value for key, value in record.items() if key != "label"}}


def for_new_files(folder: Path, checkpoint: str | None, overrides: Iterable[str] = ()) -> Trained:
    """Without the cache, and padding a short file where the run would have left it out."""
    trained = Trained(folder, checkpoint, ["cache=none", *overrides])
    job = trained.job
    if job.clip.short in ("skip", "error"):
        trained.job = job.model_copy(update={"clip": job.clip.model_copy(update={"short": "repeat_last"})})
    return trained
