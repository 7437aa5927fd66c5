"""A run's trained model, ready to score other items."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from pipeline.app.config import saved_config
from pipeline.app.job import Job
from pipeline.catalog.kept import column_like
from pipeline.catalog.known import Footage
from pipeline.catalog.streams.names import other_streams, stream_names
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.fields.blank import Blank
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.folder import Run
from pipeline.runs.known import trained_in, trained_in_checkpoint
from pipeline.training.learner import Runner
from pipeline.training.networks import build_network
from pipeline.training.validation import Validation
from pipeline.training.world import USE_THE_CPU, World

log = logging.getLogger(__name__)
THIS_MACHINE = ("device=null", "autocast=null")  # in place of the run's own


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
        self.values = saved_config(folder, [*THIS_MACHINE, *overrides])
        self.job = Job.of(self.values)
        self.classes: list[str] = self.run.read_record()["classes"]
        if not self.job.model.trains:
            raise UserError(f"{folder} was run with model=none, so it has no model.")
        self.checkpoint = self._find_checkpoint(checkpoint)
        self.batching = self.job.batching().for_validation()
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

    @cached_property
    def trained_on(self) -> Footage:
        """What the checkpoint has learnt from. It may be another run's."""
        return trained_in_checkpoint(self.checkpoint) or trained_in(self.run)

    def builder(self, catalog: Catalog, views: int, crops: int, world: World) -> BatchBuilder:
        """One pass over several views of each item, where the run's sampler and collate function have any."""
        self._require_like_streams(catalog)
        if not self.job.task.averages_views:
            views = crops = 1
        fields = {
            name: field
            for name, field in self.batching.fields.items()
            if not isinstance(field, Blank) or field.like.reads_stream in (None, *catalog.streams)
        }
        return replace(self.batching, fields=fields).with_views(views, crops).builder(catalog, world)

    def _require_like_streams(self, catalog: Catalog) -> None:
        """New files need only the streams that the model takes. A dataset that names its cameras must have them all."""
        example = self.run.read_record().get("example", {})
        trained_on = {name: stream["names"] for name, stream in example.get("streams", {}).items()}
        found = stream_names(catalog)
        if example.get("main_name"):
            trained_on[example["main_name"]] = []
        else:
            trained_on = {name: trained_on.get(name, []) for name in found}
        if difference := other_streams(trained_on, found):
            raise UserError(f"The run's data and this data must have the same streams, but {difference}.")

    def with_example_columns(self, catalog: Catalog) -> Catalog:
        """Gives a made-up item the columns that the model takes."""
        examples = self.example_columns
        columns = {name: column_like(example) for name, example in examples.items()}
        return replace(
            catalog, columns=columns, wide_columns=frozenset(name for name in examples if examples[name].get("wide"))
        )

    @property
    def example_columns(self) -> dict[str, dict[str, Any]]:
        return self.run.read_record().get("example", {}).get("columns", {})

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
        validation = Validation(self.runner(builder, world), catalog)
        steps = builder.schedule.steps_per_pass
        with self.job.usable_loader().open(builder, range(steps)) as batches:
            for batch in tqdm(batches, "Scoring", steps, leave=False, disable=True if world.rank else None):
                validation.add(batch)
        return validation


def for_new_files(folder: Path, checkpoint: str | None, overrides: Iterable[str] = ()) -> Trained:
    """Without the cache or annotations, and padding a short file where the run would have left it out."""
    trained = Trained(folder, checkpoint, ["cache=none", *overrides])
    fields = {
        name: Blank(like=field) if field.may_be_annotation and name not in trained.job.model.taken_fields else field
        for name, field in trained.batching.fields.items()
    }
    trained.batching = replace(trained.batching, fields=fields)
    clip = trained.batching.clip
    if clip.short in ("skip", "error"):
        trained.batching = replace(trained.batching, clip=clip.model_copy(update={"short": "repeat_last"}))
    return trained
