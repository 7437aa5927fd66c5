"""`pipeline.DataLoader`: Clipline's batches for use with any trainer.

It does not subclass torch's DataLoader on purpose, because Lightning and Accelerate would then shard its batches a
second time.
"""

import logging
import os
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch.distributed as dist
from omegaconf import DictConfig, OmegaConf

from pipeline.app.config import explained
from pipeline.app.job import Job
from pipeline.app.keys import import_target, make_paths_absolute, note_secrets
from pipeline.app.loader_log import LoaderLog
from pipeline.app.resuming import as_begun
from pipeline.catalog.splits import BadLimit
from pipeline.errors import UserError
from pipeline.loading.augment.base import Augment
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.loader.base import Loader
from pipeline.loading.tuning import Tuning, tune
from pipeline.runs.folder import Run
from pipeline.runs.identity import ROOT_KEYS
from pipeline.sampling.curricula.base import Curriculum
from pipeline.training.world import World

log = logging.getLogger(__name__)

# The keys that the loader reads from the config. It ignores all others, such as the user's model or optimizer.
GROUPS = ("data", "sampler", "clip", "collate", "augment", "curriculum", "fields", "loader", "cache", "task")
KEYS = (*ROOT_KEYS, "device", *GROUPS)
OFTEN_OWN = {"augment": Augment, "curriculum": Curriculum}  # a user's config may have its own keys of these names
DEFAULTS = {
    "seed": 0,
    "epochs": 10,  # only a curriculum and `cache=auto` look at it
    "loader": {"_target_": "pipeline.loading.loader.sampler_driven.SamplerDriven"},
    "cache": {"_target_": "pipeline.loading.cache.auto.Auto"},
    "task": {"_target_": "pipeline.tasks.classification.Classification"},
    "model": {"_target_": "pipeline.models.small.NoModel"},
    "optimizer": {"_target_": "pipeline.training.optimizers.stock.AdamW"},
}


class DataLoader:
    """Yields batches as dicts of "inputs", "labels", ... and "receipt". Each loop over it finishes the present epoch.

    `split` is "train", "val", "test", or "all" for every item. Only "train" has random clips and augmentation. Unless
    you give `rank` and `world_size`, they come from torch.distributed at the first batch. With a `folder`, the loader
    writes the mapping log there, for `clipline replay` and `clipline diff`.
    """

    def __init__(
        self,
        config: DictConfig | Mapping[str, Any],
        split: str = "train",
        folder: str | os.PathLike[str] | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (1 if world_size is None else world_size):
            raise UserError("Give both rank and world_size, with a rank from 0 to world_size - 1, or neither.")
        earlier = Run(Path(folder).expanduser()) if folder else None
        values = _loading_values(config)
        for note in as_begun(values, earlier):
            log.info(note)
        self.job = Job.of(values)
        self.split = split
        self.world = World(rank or 0, world_size) if world_size else None
        source = self.job.training_source(earlier)
        splits = source.load(list(dict.fromkeys(["train", "val", split])) if folder else [split])
        self._bad_limit = BadLimit() if source.known_items.as_begun else splits.bad_limit
        self.builder = self.job.builder(splits, split, World())  # builds the global batch
        self.job.loader.check(self.builder)
        self.job.cache.recount()
        self.log = None
        if folder:
            self.log = LoaderLog(Path(folder), split, self.job, values, splits, ranks_are_given=rank is not None)
        self._unused = True  # neither used nor restored yet, so the folder is as an earlier job left it
        self.step = 0  # batches handed out
        self._move_to(0)
        self._stream: Generator[Batch, None, None] | None = None
        self._tunings: dict[tuple[int, int, int], Tuning] = {}
        self._stream_at = (0, 0)  # the process that opened it, and the step that it will give next

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of their numbers."""
        return self.builder.catalog.classes

    @property
    def items(self) -> Sequence[str]:
        """The path of each item. A receipt's `items` are indices into this list."""
        return [self.builder.catalog.path(item) for item in range(len(self.builder.catalog))]

    def __len__(self) -> int:
        """Returns the number of steps in an epoch."""
        return self.builder.schedule.steps_per_epoch

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._move_to(self.step)  # in case this is a new process
        if self.split != "train":
            self._begin_validation()
        end = (self.step // len(self) + 1) * len(self)
        dropped = 0
        while self.step < end:
            batch = self._next()
            if batch.receipt.dropped:  # one rank's count is a lower bound for all ranks together
                dropped += len(batch.receipt.dropped)
                self._bad_limit.check(self.split, dropped, self.builder.schedule.pass_size)
            yield {**batch.fields, "receipt": batch.receipt}

    def _begin_validation(self) -> None:
        if not self.job.val_steps_per_epoch:
            self.step -= self.step % len(self)
        if not self.log:
            return
        was_trial = self.log.trial
        epoch = self.log.begin_validation(len(self))
        if self.log.trial != was_trial:
            self.close()  # a trial validation's stream is opened without a log
        if epoch is not None and epoch != self.step // len(self):
            self.step = epoch * len(self)

    def _next(self) -> Batch:
        if self._stream is None or self._stream_at != (os.getpid(), self.step):
            self._open()
        assert self._stream
        self._stream_at = (os.getpid(), -1)  # an error or a Ctrl-C ends the stream, and the next loop opens another
        batch = next(self._stream)
        self._move_to(self.step + 1)
        self._stream_at = (os.getpid(), self.step)
        return batch

    def _open(self) -> None:
        self.close()
        if self._unused:
            if self.log and self.split == "train" and self.step == 0:
                self.log.keep_weights()
            self._restore_weights(self.builder.schedule.order.state(0))
        tuning = self._tuned(self._present_world())
        self._stream_at = (os.getpid(), self.step)
        self._stream = _stream(tuning.loader, tuning.builders[self.split], self.step, self.log)

    def _tuned(self, world: World) -> Tuning:
        """Settles what the config leaves to `auto`, once in each process, so that a cache outlasts `close`."""
        place = os.getpid(), world.rank, world.size
        if place not in self._tunings:
            builder = self.builder.changed(rank=world.rank, world_size=world.size)
            steps = range(self.step, max(self.job.epochs * len(self), self.step + len(self)))
            tuning = tune(self.job.usable_loader(), {self.split: builder}, {self.split: steps})
            tuning.loader.memory(tuning.builders.values())
            if tuning.record:
                log.info(tuning.record["reason"])
            self._tunings = {place: tuning}
        return self._tunings[place]

    @property
    def tuning(self) -> dict[str, Any]:
        """What `cache=auto` and `loader.num_workers=auto` chose, and why. It is empty before the first batch."""
        return next((tuning.record for tuning in self._tunings.values()), {})

    def _present_world(self) -> World:
        return self.world or (World(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else World())

    def _move_to(self, step: int) -> None:
        self.step = step
        if self.log and self.split == "train":
            self.log.note_trained(step // len(self))

    def state_dict(self) -> dict[str, Any]:
        """Returns the number of batches handed out and, with sampler=weighted, the items' weights."""
        return {"step": self.step, **self.builder.schedule.order.state(self.step)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from a `state_dict`. The numbers of workers and ranks may have changed."""
        if not isinstance(state.get("step"), int) or state["step"] < 0:
            raise UserError(f'This is not a Clipline loader\'s state, such as {{"step": 120}}: {str(state)[:80]}')
        if state.keys() == {"step"} and state["step"] and self._unused and not self.log:
            self._require_no_weights()
        self._move_to(state["step"])
        if state.keys() != {"step"}:
            # A new job keeps weights that the killed one set just after this state, since it may not set them again.
            goes_on_in_folder = self._unused and self.log
            self._restore_weights(dict(state) if goes_on_in_folder else {**state, "step": None})
        elif self.step:
            self._restore_weights(dict(state))

    def _require_no_weights(self) -> None:
        if self.builder.schedule.order.adjustable:
            raise UserError(
                "Only the loader's step is restored, so any weights that were set are lost. Restore its whole "
                "state_dict, or give it a folder, where it keeps them. If you set none, leave sampler.weighted off."
            )

    def set_weights(self, weights: Any) -> None:
        """Sets a weight for each of `items`, from the next epoch on.

        It needs sampler=weighted. Call it on every rank.
        """
        if dist.is_initialized() and not self.world:
            shared = [weights.tolist() if hasattr(weights, "tolist") else weights]
            dist.broadcast_object_list(shared)  # all ranks use rank 0's weights, so that their plans agree
            weights = shared[0]
        self.builder.schedule.set_weights(weights, after=self.step)

    def _restore_weights(self, state: dict[str, Any]) -> None:
        """Restores the items' weights to this state. The folder may hold later ones, which a killed job had set."""
        order = self.builder.schedule.order
        self._unused = False
        if order.adjustable:
            self.close()
            if self.log:
                order.keep_in(self.log.run.weights)
            order.restore(state)
            self.builder.schedule.forget()

    def set_epoch(self, epoch: int) -> None:
        """Skips to this epoch, if it lies ahead. The Hugging Face Trainer calls this when it resumes."""
        if self.split == "train" and epoch * len(self) > self.step:
            self.load_state_dict({"step": epoch * len(self)})

    @property
    def sampler(self) -> Self | None:
        """The loader itself until its first use, so that Lightning's call of `sampler.set_epoch` reaches it.

        That call is all that Lightning does for a loader when it resumes from a checkpoint at an epoch's end.
        """
        return self if self._unused else None

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """A stand-in that Lightning expects beside a `sampler`.

        Lightning passes its `batch_size`, which is the most clips that one rank gets, to DeepSpeed.
        """
        return SimpleNamespace(batch_size=-(-self.job.batch_size // self._present_world().size))

    def close(self) -> None:
        """Stops the workers. A later loop starts new ones, and continues from the same step."""
        if self._stream:
            self._stream.close()
        self._stream = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:  # for a trainer that spawns its ranks
        return vars(self) | {"_stream": None, "_tunings": {}}


def _stream(loader: Loader, builder: BatchBuilder, start: int, log: LoaderLog | None) -> Generator[Batch, None, None]:
    """Yields batches endlessly. It holds no reference to its DataLoader, so it closes as soon as that is deleted."""
    writing = closing(log.open(start, builder.rank, builder.world_size)) if log else nullcontext()
    with writing, loader.open(builder, range(start, sys.maxsize)) as batches:
        for batch in batches:
            receipt = batch.receipt
            receipt.weight = len(batch) * builder.world_size / builder.schedule.batch_length(receipt.step)
            if log:
                log.write(receipt, filled=not len(batch))
            yield batch if len(batch) else _filler_batch(builder, receipt.step)


def _filler_batch(builder: BatchBuilder, step: int) -> Batch:
    """Returns a filler for a rank that gets no clip of a short batch: the batch's first clip, with a weight of 0."""
    whole = builder.changed(rank=0, world_size=1, replace_damaged=True)
    batch = Batch.of(*whole.build(whole.schedule[step].head(1)))
    batch.receipt.rank = builder.rank
    batch.receipt.weight = 0.0
    return batch


def _is_ours(node: Any, kind: type) -> bool:
    """Returns whether the node names a subclass of this class of ours."""
    target = import_target(node["_target_"]) if isinstance(node, DictConfig) and "_target_" in node else None
    return isinstance(target, type) and issubclass(target, kind)


def _loading_values(config: DictConfig | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, DictConfig | Mapping):
        raise UserError('The first argument is a config, such as pipeline.compose("data=folder", "data.root=clips").')
    source = config if isinstance(config, DictConfig) else OmegaConf.create(dict(config))
    values = dict(DEFAULTS)
    with explained([]):
        for key in KEYS:
            if key in source and (key not in OFTEN_OWN or _is_ours(source[key], OFTEN_OWN[key])):
                node = source[key]
                values[key] = node
                if OmegaConf.is_config(node):
                    values[key] = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    if isinstance(epochs := OmegaConf.select(source, "epochs", throw_on_resolution_failure=False), int) and epochs > 0:
        values["epochs"] = epochs
    make_paths_absolute(values)
    note_secrets(values, source)
    return values
