"""Turns items into features, for `clipline extract`, and for `predict` with a head that was trained on those."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from pipeline.app.config import compose, resolved
from pipeline.app.job import Job
from pipeline.catalog.items import Item, make_catalog
from pipeline.catalog.kept import kept_column, needs_float64
from pipeline.catalog.known import Footage
from pipeline.common.secrets import revealed
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.earlier_run import BACKBONE, footage_behind, named_part, take_backbone
from pipeline.records import Reader
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.known import trained_in_checkpoint
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.sampling.samplers.base import Sampler, Views
from pipeline.seeding import derive
from pipeline.storage.base import AnyPath
from pipeline.tasks.base import Task, outputs_of
from pipeline.training.prediction import predict_batches
from pipeline.training.runner import Runner
from pipeline.training.world import World

log = logging.getLogger(__name__)
NO_CACHE = {"_target_": "pipeline.loading.cache.base.Cache", "enabled": False}
ON_THIS_MACHINE = {"device": None, "autocast": None, "cache": NO_CACHE}


class _Features(Task):
    """Scores each clip with the network's outputs, which are its features once the head is gone."""

    def step(self, network: torch.nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
        features = outputs_of(network, batch)
        if not isinstance(features, torch.Tensor) or features.ndim != 2:
            raise UserError("This model has features for every pixel, and none for a clip. Choose another.")
        return {"scores": features}


class Extractor:
    """Runs a job's network without its head, on validation's clips and crops, with the weights of any `checkpoint`."""

    def __init__(
        self, values: dict[str, Any], checkpoint: Path | None, views: int, every: int | None, part: str | None = None
    ) -> None:
        self.part = part  # of the checkpoint
        self.values = values
        self.checkpoint = checkpoint
        self.views = views
        self.every = every
        self.job = job = Job.of(values)
        self.model = job.model  # the config's model
        self.clip = job.clip  # the config's clip
        if job.model.saved_as:
            raise UserError("This model writes text, and has no features. Choose another, such as model=huggingface.")
        if not job.has_model:
            raise UserError("model=none has no features. Choose a model, such as model=huggingface, or add --from RUN.")
        if every is not None and (every < 1 or job.clip.spans_item):
            raise UserError("--every needs 1 frame or more, and clips that move along the item: clip=dense.")
        fields = {name: field for name, field in job.fields.items() if name in job.model.taken_fields}
        plain = replace(job.batching(), sampler=Views(), fields=fields).for_validation()
        sampler = AllWindows(start_every=every, shuffle=False) if every else Views(views=views)
        self.batching = replace(plain, sampler=sampler)

    @classmethod
    def of_overrides(cls, overrides: Sequence[str], every: int | None = None) -> "Extractor":
        """Makes an extractor from overrides. An item gets one vector, or one row per `every` frames."""
        return cls(resolved(compose(*overrides)), None, views=1, every=every)

    def use_sampler(self, sampler: Sampler) -> None:
        """Lets this sampler choose the clips. It must give them item by item, in order."""
        self.batching = replace(self.batching, sampler=sampler)

    def recipe(self, runner: Runner) -> dict[str, Any]:
        """Returns what a folder of features records, so that the same features can be extracted from new videos."""
        checkpoint = self.checkpoint and str(self.checkpoint.absolute())
        options = {"views": self.views, "every": self.every, "part": self.part}
        config: dict[str, Any] = self.values | {"callbacks": {}}
        return {"config": config, "checkpoint": checkpoint, **options, "digest": weights_digest(runner)}

    def trained_on(self) -> Footage:
        """Returns the footage that the weights were trained on. A head on the features must not validate on it."""
        if not self.checkpoint:
            return footage_behind(self.model.weights)
        return trained_in_checkpoint(self.checkpoint)

    @classmethod
    def of_recipe(cls, recipe: dict[str, Any]) -> "Extractor":
        checkpoint = recipe["checkpoint"] and Path(recipe["checkpoint"])
        if checkpoint and not checkpoint.is_file():
            raise UserError(f"This run's features were made by {checkpoint}, which is gone. Put it back.")
        values = revealed(recipe["config"]) | ON_THIS_MACHINE
        return cls(values, checkpoint, recipe["views"], recipe["every"], recipe.get("part"))

    def builder(self, root: AnyPath, reader: Reader, items: Sequence[Item]) -> BatchBuilder:
        names = [name for name in self.job.model_columns if name not in self.job.data.streams]
        values = {name: [item.entry.values[name] for item in items] for name in names}
        catalog = make_catalog(root, reader, [], items, {name: kept_column(column) for name, column in values.items()})
        wide = frozenset(name for name, column in values.items() if needs_float64(column))
        return self.batching.builder(replace(catalog, wide_columns=wide), World())

    def runner(self, builder: BatchBuilder, world: World) -> Runner:
        job = self.job
        state = load_checkpoint(self.checkpoint) if self.checkpoint else None
        outputs = state.get("outputs", 1) if state else 1
        torch.manual_seed(derive(job.seed, "weights"))
        network = job.model.build_network(BatchSpec.of(builder, outputs), load_pretrained=not state)
        if state and self.checkpoint:
            take_backbone(
                network, named_part(state, self.part, self.checkpoint), self.checkpoint, (*BACKBONE, "extras")
            )
        elif job.model.extra_inputs:
            raise UserError("What a model makes of model.extra_inputs is learnt in a run. Add --from RUN.")
        elif not job.model.is_pretrained and not job.model.weights:
            log.warning(
                "This model's weights are random. For useful features, choose a pretrained one, or add --from RUN."
            )
        network.head = torch.nn.Identity()
        return Runner(
            network.eval(), _Features(), world.device(job.device), autocast=job.autocast, accumulate=job.accumulate
        )

    def features(
        self, root: AnyPath, reader: Reader, items: Sequence[Item], digest: str
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Returns `item_features` for these items. Raises unless the network's weights have this digest."""
        builder = self.builder(root, reader, items)
        runner = self.runner(builder, World())
        if weights_digest(runner) != digest:
            raise UserError(
                f"The weights that made this run's features have changed ({self.checkpoint or 'the model'}). "
                "Put them back, or extract the features and train the head again."
            )
        return self.item_features(builder, runner)

    def item_features(self, builder: BatchBuilder, runner: Runner) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each item's number and features, except for items with a damaged clip or non-finite features."""
        damaged: set[int] = set()
        for item, group in groupby(self._clip_features(builder, runner, damaged), itemgetter(0)):
            rows = np.stack([row for _, row in group])
            if item not in damaged and np.isfinite(rows).all():
                yield item, rows if self.every else rows.mean(0)

    def _clip_features(
        self, builder: BatchBuilder, runner: Runner, damaged: set[int]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each clip's item and features, in order. An item enters `damaged` before later items are yielded."""
        self.job.cache.recount()
        try:
            for batch, values in predict_batches(runner, builder, self.job.usable_loader()):
                planned = builder.schedule[batch.receipt.step].items
                damaged.update(int(planned[clip["slot"]]) for clip in batch.receipt.dropped)
                if len(batch):
                    yield from zip(batch.receipt.items.tolist(), values["scores"].float().numpy())
        except torch.OutOfMemoryError:
            raise UserError("The GPU is out of memory. Lower batch_size, and run this again.") from None


def weights_digest(runner: Runner) -> str:
    digest = xxhash.xxh3_64()
    for tensor in runner.network.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
