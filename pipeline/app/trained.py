"""A run's trained model, ready to score other items."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pipeline.app.config import saved_config
from pipeline.app.job import Job
from pipeline.catalog.known import Footage
from pipeline.catalog.streams.names import other_streams, stream_names
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.fields.simple import Blank
from pipeline.records import Catalog
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.earlier_batches import example_catalog
from pipeline.runs.folder import Run
from pipeline.runs.known import trained_in, trained_in_checkpoint
from pipeline.sampling.samplers.base import Sampler
from pipeline.training.networks import (
    build_network,
    describe_batches,
    method_networks,
    validated_name,
)
from pipeline.training.prediction import predict_batches
from pipeline.training.runner import Runner
from pipeline.training.validation import Validation
from pipeline.training.world import USE_THE_CPU, World

log = logging.getLogger(__name__)
THIS_MACHINE = ("device=null", "autocast=null")  # these replace the run's own values
ONE_PROCESS = World()


class FittingRunner(Runner):
    """Splits batches into more parts until they fit in memory. This GPU may be smaller than the one that trained."""

    def measure_later(self, batch: Batch) -> Callable[[], dict[str, torch.Tensor]]:
        while True:
            try:
                return super().measure_later(batch)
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
        if not self.job.has_model:
            raise UserError(f"{folder} was run with model=none, so it has no model.")
        self.checkpoint = self._find_checkpoint(checkpoint)
        self.batching = self.job.batching().for_validation()
        self.network: Any = None  # it is built when it is first needed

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
        """Returns the footage that the checkpoint was trained on. The checkpoint may belong to another run."""
        return trained_in_checkpoint(self.checkpoint) or trained_in(self.run)

    def batch_spec(self) -> BatchSpec:
        """Returns the description of the batches that the run was trained on."""
        record = self.run.read_record()
        if "batch" in record:
            return BatchSpec.from_record(record["batch"], self.classes)
        catalog = example_catalog(record, is_video=self.job.collate.makes_pictures)
        if catalog is None:
            catalog = self.job.source(training=False).load(["all"], classes=self.classes)["all"]
        return describe_batches(self.job.task, self.builder(catalog))

    def builder(
        self,
        catalog: Catalog,
        views: int = 1,
        crops: int = 1,
        world: World = ONE_PROCESS,
        sampler: Sampler | None = None,
    ) -> BatchBuilder:
        """Returns a builder for one pass, with several views of each item if the sampler and collate function allow."""
        self._require_like_streams(catalog)
        if not self.job.task.averages_views:
            views = crops = 1
        fields = {
            name: field
            for name, field in self.batching.fields.items()
            if not isinstance(field, Blank) or field.like.reads_stream in (None, *catalog.streams)
        }
        batching = replace(self.batching, fields=fields, sampler=sampler or self.batching.sampler)
        return batching.with_views(views, crops).builder(catalog, world)

    def _require_like_streams(self, catalog: Catalog) -> None:
        """Raises if the catalog's streams differ from the run's.

        New files need only the streams that the model takes. A dataset that names its cameras must have them all.
        """
        example = self.run.read_record().get("example", {})
        trained_on = {name: stream["names"] for name, stream in example.get("streams", {}).items()}
        present = stream_names(catalog)
        if example.get("main_name"):
            trained_on[example["main_name"]] = []
        else:
            trained_on = {name: trained_on.get(name, []) for name in present}
        if difference := other_streams(trained_on, present):
            raise UserError(f"The run's data and this data must have the same streams, but {difference}.")

    @property
    def example_columns(self) -> dict[str, dict[str, Any]]:
        return self.run.read_record().get("example", {}).get("columns", {})

    def runner(self, builder: BatchBuilder | None = None, world: World = ONE_PROCESS) -> Runner:
        """Puts the trained network on its device. The first call builds it.

        It is built for the recorded batches, or for a builder's, because overrides may have changed their shape.
        """
        job = self.job
        network = self.network
        if network is None:
            spec = describe_batches(job.task, builder) if builder else self.batch_spec()
            network = build_network(job.model, job.task, spec, seed=job.seed)
            networks = method_networks(job.method, network, spec, seed=job.seed)
            network = networks[validated_name(job.method, networks)]
        device = world.device(job.device)
        runner = FittingRunner(
            network, job.task, device, autocast=job.autocast, accumulate=job.accumulate, method=job.method
        )
        if self.network is None:
            runner.load(network, self.state["model"])
            runner.restore_state(job.method.state, self.state.get("method", {}))
            self.network = runner.network
        return runner

    def score(self, catalog: Catalog, views: int, crops: int, world: World) -> Validation:
        """Runs the network on several views of each item. The caller finishes the validation that it returns."""
        builder = self.builder(catalog, views, crops, world)
        try:  # a whole long item may not fit
            self.job.loader.memory([builder], steps=builder.schedule.steps_per_pass)
        except UserError as error:
            raise UserError(
                f"{str(error).partition(' Lower ')[0]} Add --views 1 --crops 1, or cut the files."
            ) from None
        runner = self.runner(builder, world)
        validation = Validation(runner, catalog)
        progress = None if world.rank else "Scoring"
        for batch, values in predict_batches(runner, builder, self.job.usable_loader(), progress=progress):
            validation.add_values(batch, values)
        return validation


def for_new_files(folder: Path, checkpoint: str | None, overrides: Iterable[str] = ()) -> Trained:
    """Loads a run to predict new files. It uses no cache and no annotations, and pads files that are too short."""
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
