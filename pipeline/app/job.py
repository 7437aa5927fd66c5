"""The root of the config, as checked, plain objects."""

import pkgutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import NonNegativeInt, PositiveInt, ValidationError

from pipeline.app.batching import Batching
from pipeline.callbacks.base import Callback
from pipeline.catalog.kept import BATCH_NAMES
from pipeline.catalog.sources.base import Source, Splits
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.base import Collate
from pipeline.loading.fields.base import Field
from pipeline.loading.loader.base import Loader
from pipeline.models.base import Model
from pipeline.models.network import Network
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.shares import InShares
from pipeline.settings import Settings, describe_invalid
from pipeline.tasks.base import Task
from pipeline.training.learner import Runner
from pipeline.training.optimizers.base import Optimizer
from pipeline.training.world import World

TENSORBOARD = {"_target_": "pipeline.callbacks.tensorboard.TensorBoard"}  # which has a key of its own


class Job(Settings):
    seed: Annotated[int, pydantic.Field(ge=-(2**63), lt=2**64)]
    epochs: NonNegativeInt
    steps_per_epoch: PositiveInt | None = None
    val_steps_per_epoch: PositiveInt | None = None
    batch_size: PositiveInt
    drop_last: bool = False
    accumulate: PositiveInt = 1
    resume: str | None = None
    allow_log_gaps: bool = False
    checkpoint_every: PositiveInt | None = None
    best_metric: str | None = None
    best_mode: Literal["min", "max"] | None = None
    device: Literal["cpu", "cuda"] | None = None
    autocast: bool | None = None
    tensorboard: bool = False

    data: Source
    sampler: Sampler
    clip: Clip
    collate: Collate
    fields: dict[str, Field] = {}
    loader: Loader
    cache: Cache
    model: Model
    task: Task
    optimizer: Optimizer
    callbacks: dict[str, Callback] = {}

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Job":
        if values.get("tensorboard") is True:
            values = values | {"callbacks": {"tensorboard": TENSORBOARD, **values.get("callbacks", {})}}
        try:
            job = cls(**{key: _build(key, value) for key, value in values.items()})
        except ValidationError as error:
            raise UserError(describe_invalid(error)) from None
        if clash := {"inputs", "receipt"} & job.fields.keys():
            raise UserError(f'fields: a batch has its own "{clash.pop()}". Give the field another name.')
        if clash := job.fields.keys() & set(job.data.keep):
            raise UserError(f'"{clash.pop()}" is both a field and a column in data.keep. Rename one.')
        return job

    @property
    def model_columns(self) -> list[str]:
        """The columns of a table without which the model cannot be run."""
        columns: list[str] = []
        for name in self.model.takes:
            if name in self.fields:
                columns += self.fields[name].reads_columns
            elif name not in BATCH_NAMES:
                columns.append(name)
        return list(dict.fromkeys(columns))

    def source(self, *, training: bool = True) -> Source:
        """The data, with the task's kind of labels and every needed column. Only training needs the sampler's."""
        of_fields = [name for field in self.fields.values() for name in field.reads_columns]
        return self.data.read_as(
            self.task.labels(), [*self.model_columns, *of_fields, *(self.sampler.columns() if training else ())]
        )

    def batching(self) -> Batching:
        return Batching(
            sampler=self.sampler.fitted(self.collate.delivered_size),
            clip=self.clip,
            collate=self.collate,
            fields=self.fields,
            cache=self.cache,
            batch_size=self.batch_size,
            seed=self.seed,
            steps_per_epoch=self.steps_per_epoch,
            drop_last=self.drop_last,
            replace_damaged=True,
            number_columns=self.model.extra_inputs,
        )

    def builder(self, splits: Splits, split: str, world: World) -> BatchBuilder:
        """Training draws its clips at random. Any other split gets fixed ones."""
        batching = self.batching()
        if split != "train":
            batching = batching.for_validation(self.val_steps_per_epoch)
        elif shares := self.data.shares():
            batching = replace(batching, sampler=InShares(within=batching.sampler, shares=shares))
        return batching.builder(splits[split], world)

    def usable_loader(self) -> Loader:
        """Pinning would wake a GPU that the job was told to leave alone."""
        return self.loader.model_copy(update={"pin_memory": False}) if self.device == "cpu" else self.loader

    def runner(self, network: Network, world: World) -> Runner:
        return Runner(network, self.task, world.device(self.device), autocast=self.autocast, accumulate=self.accumulate)


def _build(key: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    _check_targets(key, value)
    try:
        return instantiate(_with_paths(value), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        raise UserError(
            describe_invalid(cause, f"{key}.") if isinstance(cause, ValidationError) else f"{key}: {cause}"
        ) from None


def _with_paths(node: Any) -> Any:
    """Hydra resolves its input again, even if that is escaped. It leaves the ${x} in a name alone only in a `Path`."""
    if isinstance(node, dict):
        return {key: _with_paths(child) for key, child in node.items()}
    if isinstance(node, list):
        return list(map(_with_paths, node))
    return Path(node) if isinstance(node, str) and "${" in node else node


def _check_targets(key: str, node: Any) -> None:
    """A run's folder may come from anyone, so a config can name settings and transforms, but not just any function."""
    if isinstance(node, dict) and "_target_" in node:
        name = str(node["_target_"])
        try:
            target = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"{key}: the _target_ {name} cannot be imported ({error}).") from None
        if not (isinstance(target, type) and issubclass(target, Settings | torch.nn.Module)):
            raise UserError(f"{key}: the _target_ {name} must be a subclass of one of Clipline's, or of nn.Module.")
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _check_targets(key, child)
