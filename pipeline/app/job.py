"""The root of the config, as checked, plain objects."""

import os
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import NonNegativeInt, PositiveInt, ValidationError

from pipeline.app.batching import Batching
from pipeline.app.keys import import_target, targets
from pipeline.callbacks.base import Callback
from pipeline.catalog.kept import BATCH_NAMES
from pipeline.catalog.known import Footage, Known
from pipeline.catalog.sources.base import Source, Splits, with_known
from pipeline.catalog.sources.keys import stream_columns
from pipeline.errors import UserError
from pipeline.loading.augment.base import Augment
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.base import Collate
from pipeline.loading.fields.base import Field
from pipeline.loading.loader.base import Loader
from pipeline.models.base import Model
from pipeline.models.earlier_run import footage_behind
from pipeline.models.small import NoModel
from pipeline.records import Reader
from pipeline.runs.folder import Run
from pipeline.runs.known import known_to, known_to_child
from pipeline.runs.migrations import with_present_targets
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.curricula.base import Curriculum
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.shares import InShares
from pipeline.settings import Settings, UserPath, describe_invalid
from pipeline.tasks.base import Task
from pipeline.training.learner import Learner
from pipeline.training.methods.base import Method
from pipeline.training.methods.memory import require_lanes
from pipeline.training.monitor import Monitor
from pipeline.training.networks import validated_name
from pipeline.training.optimizers.base import Optimizer
from pipeline.training.parallel.base import Parallel
from pipeline.training.parallel.ddp import DDP
from pipeline.training.runner import Runner
from pipeline.training.world import World

TENSORBOARD = {"_target_": "pipeline.callbacks.loggers.TensorBoard"}  # the callback that the key `tensorboard` adds


class Study(Settings):
    # Further keys whose values are repeats of one setting in a sweep, as in `'study.over=[data.annotations]'`. `seed`,
    # `data.fold` and `data.split_seed` always are.
    over: list[str] = []


class Job(Settings):
    # Seeds the clips, the crops, the initial weights and dropout. The split has its own seed, `data.split_seed`.
    seed: Annotated[int, pydantic.Field(ge=-(2**63), lt=2**64)]
    epochs: NonNegativeInt  # how many epochs to train, which you may raise when you resume
    # The steps between two validations, or null for one pass. The next epoch goes on where this one stopped.
    steps_per_epoch: PositiveInt | None = None
    # The steps of a validation, or null for the whole split. The next validation goes on where this one stopped, so
    # `best.pt` is then chosen between scores on different items.
    val_steps_per_epoch: PositiveInt | None = None
    batch_size: PositiveInt  # the clips in a step, over all ranks together
    drop_last: bool = False  # leaves out the short last batch of each training pass
    # Each rank computes its share of a batch in this many parts, which saves memory. The batch stays the same.
    accumulate: PositiveInt = 1
    # `auto` resumes from the checkpoint in the run's folder, if there is one. The path of another run continues that
    # run in a new folder. Without `hydra.run.dir`, `auto` names the folder after the overrides, apart from `epochs`,
    # `loader`, `cache`, `checkpoint_every`, `accumulate`, `device`, `tensorboard`, `allow_log_gaps`, `parallel` and
    # `study`. If you change any other key, name the folder yourself.
    resume: str | None = None
    # Starts a new run with that run's weights, optimizers and averages, after labels, items or classes have changed.
    # Its items keep their splits. The steps, and with them the warm-up and the decay, count from 0 again.
    continue_from: UserPath | None = None
    # Resumes even though the logs lack a step. Delete any damaged line first. The summary and `replay` then cannot
    # cover the whole run.
    allow_log_gaps: bool = False
    checkpoint_every: PositiveInt | None = None  # the steps between checkpoints, besides the one at each epoch's end
    best_metric: str | None = None  # the metric that picks `best.pt`, such as `val_macro_f1`, or null for the task's
    # Whether the lowest or the highest `best_metric` is the best. Null takes the lowest of a loss or an error, and the
    # highest of anything else. Without `best_metric`, `min` means the lowest loss, and `max` the task's own metric.
    best_mode: Literal["min", "max"] | None = None
    device: Literal["cpu", "cuda"] | None = None  # where the network runs. Null takes CUDA if there is a GPU.
    autocast: bool | None = None  # whether to compute in bfloat16. Null does so on GPUs that have it.
    tensorboard: bool = False  # the same as `callbacks=[tensorboard]`
    study: Study = Study()  # how a sweep's jobs are summed up. Its one key, `study.over`, names further repeats.

    data: Source  # the items, with their labels and splits
    sampler: Sampler  # chooses the items of each batch, and the start of each clip
    clip: Clip  # says which frames follow from a start
    collate: Collate  # turns a clip's frames into a row of the batch
    augment: Augment = Augment()  # the augmentations that a training clip gets after `collate`
    # What a batch holds besides `inputs`, `labels` and the columns in `data.keep`, as in `'fields=[second,future]'`. An
    # item is decoded once for all of them.
    fields: dict[str, Field] = {}
    # How plans reach the workers. All five loaders give the same batches. `clipline check` and the start of a run say
    # how much memory the batches will take, and refuse what cannot fit.
    loader: Loader
    cache: Cache  # keeps decoded frames or finished clips, without changing the batches
    # The backbone. It also sets the defaults of the clip's length and rate, the crop's size and the normalisation.
    model: Model
    task: Task  # what is learnt: how the labels are read, the head, the loss, the metrics and the predictions
    # Updates the weights, and sets each step's learning rate. If you create `AdamW()` or `SGD()` in Python, the
    # defaults are a learning rate of 0.001 and no weight decay.
    optimizer: Optimizer
    method: Method = Method()  # owns the training step: the networks, the optimizers and the updates
    # Changes the frames, size and batch size of training batches as the run goes on. Validation keeps the run's own.
    curriculum: Curriculum = Curriculum()
    parallel: Parallel = DDP()  # how several ranks share the networks. A resume may change it.
    callbacks: dict[str, Callback] = {}  # additions to the loop, as in `'callbacks=[early_stopping,ema]'`

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Job":
        values = with_present_targets(values)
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
        if unknown := job.stream_readers.keys() - {*job.fields, *job.data.typical_member().streams}:
            raise UserError(f'A field reads the stream "{min(unknown)}". Name that column in data.streams.')
        return job

    @property
    def has_model(self) -> bool:
        return not isinstance(self.model, NoModel)

    @property
    def monitor(self) -> Monitor:
        return Monitor(metric=self.best_metric, mode=self.best_mode).for_task(self.task)

    @property
    def model_columns(self) -> list[str]:
        """Returns the table columns that the model needs in order to run."""
        data = self.data.typical_member()
        columns: list[str] = []
        for name in self.model.taken_fields:
            if name in self.fields:
                columns += [*self.fields[name].reads_columns, *stream_columns(data, self.fields[name].stream_readers())]
            elif name not in BATCH_NAMES:
                columns += [name, *stream_columns(data, [name])]
        return list(dict.fromkeys(columns))

    def source(self, *, training: bool = True) -> Source:
        """Returns `data`, set to read the task's labels and all needed columns. Only training needs the sampler's."""
        of_fields = [name for field in self.fields.values() for name in field.reads_columns]
        columns = [*self.model_columns, *of_fields, *(self.sampler.columns() if training else ())]
        return self.data.read_as(self.task.labels(), columns, self.stream_readers)

    def training_source(self, earlier: Run | None = None) -> Source:
        """Returns the source for training. A resumed run keeps its splits.

        A new run keeps the splits of `continue_from`, and keeps out of validation what `model.weights` was trained
        on, and any run that a key of the method names, such as a teacher.
        """
        if earlier and (earlier.has_checkpoint() or earlier.began_earlier()):
            return with_known(self.source(), known_to(earlier))
        known = known_to_child(Run(self.continue_from)) if self.continue_from else Known()
        earlier_runs = [None if self.continue_from else self.model.weights, *_runs_in(self.method.model_dump())]
        trained = chain(known.trained, *map(footage_behind, earlier_runs))
        return with_known(self.source(), replace(known, trained=Footage(trained)))

    @property
    def stream_readers(self) -> dict[str, Reader]:
        return {name: reader for field in self.fields.values() for name, reader in field.stream_readers().items()}

    def batching(self) -> Batching:
        return Batching(
            sampler=self.sampler.fitted(self.collate.delivered_size),
            clip=self.clip,
            collate=self.collate,
            augment=self.augment,
            fields=self.fields,
            cache=self.cache,
            batch_size=self.batch_size,
            seed=self.seed,
            steps_per_epoch=self.steps_per_epoch,
            drop_last=self.drop_last,
            replace_damaged=True,
            number_columns=self.model.extra_inputs,
            curriculum=self.curriculum,
            epochs=self.epochs,
        )

    def builder(self, splits: Splits, split: str, world: World) -> BatchBuilder:
        """Returns the batch builder of a split. Training draws its clips at random, and other splits get fixed ones."""
        batching = self.batching()
        if split != "train":
            batching = batching.for_validation(self.val_steps_per_epoch)
        elif shares := self.data.shares():
            batching = replace(batching, sampler=InShares(within=batching.sampler, shares=shares))
        return batching.builder(splits[split], world)

    def usable_loader(self) -> Loader:
        """Returns the loader, without pinned memory if `device=cpu`. Pinning would initialise the GPU."""
        return self.loader.model_copy(update={"pin_memory": False}) if self.device == "cpu" else self.loader

    def learner(self, networks: dict[str, torch.nn.Module], builder: BatchBuilder, world: World) -> Learner:
        """Puts the method's networks on the ranks, with their optimizers."""
        device = world.device(self.device)
        # With `lengths`, a network may take the clips of a batch one at a time.
        spread = self.parallel.spread(networks, world, device, regular="lengths" not in builder.fields)
        options: dict[str, Any] = {"autocast": self.autocast, "accumulate": self.accumulate, "method": self.method}
        runner = Runner(networks[validated_name(self.method, networks)], self.task, device, spread=spread, **options)
        if runner.memory:
            require_lanes(builder.fields)
        return Learner(runner, self.optimizer, world, compile=self.model.compile)


def _runs_in(value: Any) -> list[Path]:
    """Returns the runs and checkpoints that these settings name."""
    if isinstance(value, dict | list | tuple):
        return [run for each in (value.values() if isinstance(value, dict) else value) for run in _runs_in(each)]
    if not isinstance(value, str | Path):
        return []
    is_run = os.path.isfile(Run(value).record) or (os.path.isfile(value) and Path(value).suffix == ".pt")
    return [Path(value)] if is_run else []


def _build(key: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    for name in targets(value):
        _check_target(key, name)
    try:
        return instantiate(_with_paths(value), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        if inner := re.search(r"\nfull_key: (.+)$", str(error)):  # a nested key, such as "action" in fields.action
            key = f"{key}.{inner[1]}"
        raise UserError(
            describe_invalid(cause, f"{key}.") if isinstance(cause, ValidationError) else f"{key}: {cause}"
        ) from None


def _with_paths(node: Any) -> Any:
    """Turns each string that contains "${" into a `Path`.

    Hydra resolves its input again, even if it is escaped. It leaves a ${x} in a file's name alone only in a `Path`.
    """
    if isinstance(node, dict):
        return {key: _with_paths(child) for key, child in node.items()}
    if isinstance(node, list):
        return list(map(_with_paths, node))
    return Path(node) if isinstance(node, str) and "${" in node else node


def _check_target(key: str, name: str) -> None:
    """Raises unless the `_target_` is a `Settings` class or an `nn.Module`.

    A run's folder may come from anyone, so its config must not be able to call arbitrary functions.
    """
    try:
        target = import_target(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: the _target_ {name} cannot be imported ({error}).") from None
    if not (isinstance(target, type) and issubclass(target, Settings | torch.nn.Module)):
        raise UserError(f"{key}: the _target_ {name} must be a subclass of one of Clipline's, or of nn.Module.")
