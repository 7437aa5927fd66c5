"""`task=contrastive`, with the field `second` that gives it another view of each clip."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pipeline.catalog.labels import Labels, NoLabels
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.fields.base import Field
from pipeline.loading.fields.pixels import Pixels
from pipeline.models.network import Network
from pipeline.plans import BatchPlan
from pipeline.records import Catalog
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints, derive, mix
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Results


class SecondClip(Pixels):
    """Another clip of the same item, with a different start and its own crop."""

    own_box: str | None = "second"
    # Draws the start at random. If false, as in validation, it is shifted by half of the item's starts.
    random: bool = True

    def frames(self, plan: BatchPlan, schedule: Schedule) -> tuple[Ints, np.ndarray]:
        counts = np.maximum(schedule.start_counts[plan.items], 1)
        shifts = counts // 2
        if self.random:
            draws = mix(derive(plan.seed, "start", str(self.own_box)), np.arange(len(counts)))
            shifts = 1 + draws % np.maximum(counts - 1, 1)  # never 0, where there is another start
        starts = (plan.starts + shifts) % counts
        frames, padded = schedule.frames(schedule.clip_at(plan.step), plan.items, starts, plan.step)
        # The plan of a replacement clip may have been cut or padded to the length of its batch.
        return frames[:, np.minimum(np.arange(plan.frames.shape[1]), frames.shape[1] - 1)], padded

    def validation(self) -> Field:
        return self.model_copy(update={"random": False})


CHUNK = 1024  # the number of items that are compared with all others at once


class Contrastive(Task):
    """Learns without labels to embed two clips of one item closer together than clips of different items. It needs
    `fields=[second]`.
    """

    headline = ("retrieval",)
    goal = "retrieval"
    without_interval = ("retrieval",)
    report_sections = ()
    learns_from_pixels = True
    validates_views = False  # the means of an item's first and second clips would cover the same frames

    width: PositiveInt = 64  # the length of the embedding
    temperature: PositiveFloat = 0.1  # divides the similarities
    # Whether the head begins with a batch norm. Without it, all clips start so alike that little is learnt.
    batch_norm: bool = True

    def labels(self) -> Labels:
        return NoLabels()

    def output_size(self, catalog: Catalog) -> int:
        return self.width

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if "second" not in spec.fields:
            raise UserError("task=contrastive compares two clips of each item. Add fields=[second].")
        features = network.features
        norms = [nn.BatchNorm1d(features)] if self.batch_norm else []
        network.head = nn.Sequential(*norms, nn.Linear(features, features), nn.ReLU(), *network.head.children())
        return network

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        count = len(batch)
        both = {name: _twice(value) for name, value in batch.fields.items() if name not in ("inputs", "second")}
        both["inputs"] = torch.cat([batch.inputs, batch["second"]])
        embeddings = normalize(outputs_of(network, Batch.from_fields(both, batch.receipt)))
        with torch.autocast(embeddings.device.type, enabled=False):
            logits = embeddings @ embeddings.T / self.temperature
        partners = torch.arange(2 * count, device=logits.device).roll(count)
        items = torch.from_numpy(batch.receipt.items).to(logits.device, non_blocking=True).repeat(2)
        is_partner = partners[:, None] == torch.arange(2 * count, device=logits.device)
        no_rival = (items[:, None] == items) & ~is_partner  # a clip itself, and any other clip of its item
        losses = cross_entropy(logits.masked_fill(no_rival, -torch.inf), partners, reduction="none")
        return {"loss": losses.view(2, count).mean(0), "scores": torch.stack(embeddings.split(count), dim=1)}

    def metrics(self, results: Results) -> dict[str, float]:
        """Adds `retrieval`, the fraction of items whose first clip is nearest to their own second clip."""
        if not len(results.items):
            return results.means
        first, second = (normalize(torch.from_numpy(results.scores[:, side])) for side in (0, 1))
        nearest = torch.cat([(part @ second.T).argmax(1) for part in first.split(CHUNK)])
        retrieval = float(np.mean(nearest.numpy() == np.arange(len(first))))
        return results.means | {"retrieval": retrieval, "baseline_retrieval": 1 / len(first)}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        for embedding in normalize(torch.from_numpy(results.scores[:, 0])).tolist():
            yield {"prediction": [round(value, 6) for value in embedding]}

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return " ".join(f"{value:.4f}" for value in prediction["prediction"])


def _twice(value: Tensor | list[Any]) -> Tensor | list[Any]:
    return value * 2 if isinstance(value, list) else torch.cat([value, value])
