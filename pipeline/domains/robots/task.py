"""`task=imitation`: a chunk of actions for each moment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.catalog.labels import Labels, NoLabels
from pipeline.domains.robots.statistics import scale_of, training_rows
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.plans import Receipt
from pipeline.records import Catalog
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Evaluation, Ranks, Results

STATE = "observation.state"
SHOWN_ITEMS = 2  # the number of items whose predicted actions are kept for the report
Chunks = dict[tuple[int, int], np.ndarray]  # by item and frame: the predicted and the true actions, [2, L, D]


class Imitation(Task):
    """Predicts `action`, `[B, L, D]`, in the actions' own units. It needs `fields=[action]` or `data=lerobot`.

    The model gives 256 features, and a linear layer makes the actions of those. The loss is the absolute error, scaled
    by the training split, without the padding. Where the state is a better guess at the action than the mean is, the
    network learns the difference from it.
    """

    headline = ("mae",)
    goal = "mae"
    report_sections = (f"{__package__}.report.ActionsSection",)

    def labels(self) -> Labels:
        return NoLabels()

    def output_size(self, catalog: Catalog) -> int:
        if "action" not in catalog.streams:
            raise UserError('task=imitation needs a stream "action". Use data=lerobot, or data.streams=[action].')
        return 256  # the features that `build_network` turns into actions

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if "action_is_pad" not in spec.fields or len(spec.fields["action"].shape) != 2:
            raise UserError("task=imitation needs fields=[action], with a list of numbers in each row.")
        length, width = spec.fields["action"].shape
        adds_state = STATE in network.takes and spec.fields[STATE].shape[1:] == (width,)
        network.head.add_module("actions", Actions(spec.outputs, length, width, adds_state=adds_state))
        if adds_state:
            network.register_forward_hook(_add_state, with_kwargs=True)
        return network

    def initialize(self, network: Any, builder: BatchBuilder) -> None:
        actions = network.head.actions
        states = training_rows(builder.catalog, STATE) if actions.adds_state else None
        actions.fit(training_rows(builder.catalog, "action"), states)

    def step(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        predicted = outputs_of(network, batch)
        true = batch["action"].float()
        unknown = batch["action_is_pad"][..., None] | true.isnan()
        counts = (~unknown).sum((1, 2)).clamp(min=1)

        def mean(errors: Tensor) -> Tensor:
            return errors.masked_fill(unknown, 0).abs().sum((1, 2)) / counts

        has_like_state = STATE in batch and batch[STATE].shape[2:] == true.shape[2:]
        still = batch[STATE][:, -1:] if has_like_state else true[:, :1]
        errors = predicted - true.nan_to_num()
        return {
            "loss": mean(errors / network.head.actions.deviation),
            "mae": mean(errors),
            "baseline_mae": mean((still - true).nan_to_num()),
            "scores": torch.stack([predicted.detach(), true.masked_fill(unknown, torch.nan)], dim=1),
        }

    def evaluation(self, catalog: Catalog) -> Evaluation:
        return ActionEvaluation(catalog)

    def metrics(self, results: Results) -> dict[str, float]:
        return results.means

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        return {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        """Yields each episode's error. The first few episodes also get their actions, as chunks that do not overlap."""
        assert isinstance(results, ActionResults)
        for item, (error,) in zip(results.items.tolist(), results.scores.tolist()):
            chunks = []
            free_from = 0
            for frame in sorted(frame for chunk_item, frame in results.chunks if chunk_item == item):
                if frame >= free_from:
                    predicted, true = results.chunks[item, frame].round(6).tolist()
                    chunks.append({"frame": frame, "predicted": predicted, "true": true})
                    free_from = frame + len(true)
            yield {"prediction": {"mae": error}, **({"chunks": chunks} if chunks else {})}

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return f"mae {prediction['prediction']['mae']:.4g}"


class Actions(nn.Module):
    """The head's last layer, which scales outputs to the actions' units. At first it predicts the mean target."""

    mean: Tensor
    deviation: Tensor
    from_state: Tensor

    def __init__(self, features: int, length: int, width: int, *, adds_state: bool) -> None:
        super().__init__()
        self.adds_state = adds_state  # whether the network takes a state of the actions' width, which is added to them
        self.linear = nn.Linear(features, length * width)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        self.register_buffer("mean", torch.zeros(length, width))
        self.register_buffer("deviation", torch.ones(width))
        self.register_buffer("from_state", torch.zeros(width))  # 1 for each part that is learnt as a difference

    def fit(self, actions: list[np.ndarray], states: list[np.ndarray] | None) -> None:
        """Fits the normalisation to some training episodes. It measures the actions half a chunk ahead."""
        ahead = len(self.mean) // 2
        later = np.concatenate([rows[np.minimum(np.arange(len(rows)) + ahead, len(rows) - 1)] for rows in actions])
        now = np.concatenate(states) if states and sum(map(len, states)) == len(later) else np.zeros_like(later)
        from_state = np.nanstd(later - now, axis=0) < np.nanstd(later, axis=0)
        targets = later - now * from_state
        self.from_state.copy_(torch.from_numpy(from_state))
        self.mean.copy_(torch.from_numpy(np.nan_to_num(np.nanmean(targets, axis=0))))
        self.deviation.copy_(torch.from_numpy(scale_of(targets)))

    def forward(self, features: Tensor) -> Tensor:
        return self.mean + self.deviation * self.linear(features.relu()).unflatten(1, self.mean.shape)


def _add_state(network: Any, given: Any, fields: dict[str, Tensor], actions: Tensor) -> Tensor:
    return actions + network.head.actions.from_state * fields[STATE][:, -1:].nan_to_num()


@dataclass(frozen=True, eq=False)
class ActionResults(Results):
    chunks: Chunks


class ActionEvaluation(Evaluation):
    """Scores each item by its mean error, and keeps the action chunks of the first items for the report."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self.chunks: Chunks = {}

    def add(self, receipt: Receipt, values: Mapping[str, Tensor]) -> None:
        if "scores" in values:
            frames = receipt.frames[:, -1] - self.catalog.firsts[receipt.items]
            for row in np.flatnonzero(receipt.items < SHOWN_ITEMS).tolist():
                self.chunks[int(receipt.items[row]), int(frames[row])] = values["scores"][row].numpy().copy()
            values = {**values, "scores": values["mae"][:, None]}
        super().add(receipt, values)

    def merge(self, world: Ranks) -> None:
        super().merge(world)
        self.chunks = {key: chunk for part in world.gather(self.chunks) for key, chunk in part.items()}

    def results(self) -> Results:
        plain = super().results()
        return ActionResults(plain.catalog, plain.means, plain.items, plain.scores, self.chunks)
