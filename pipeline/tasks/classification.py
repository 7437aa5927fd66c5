"""The two basic tasks: one class for each item, or a number."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.catalog.labels import Labels, Number
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.models.base import Network
from pipeline.records import Catalog
from pipeline.settings import Share
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Evaluation, Results
from pipeline.tasks.row_evaluation import RowEvaluation


class Classification(Task):
    headline = ("top1", "macro_f1")

    label_smoothing: Share = 0
    mixup_alpha: NonNegativeFloat = 0
    cutmix_alpha: NonNegativeFloat = 0  # with both set, each batch gets one of the two

    @property
    def mixes_clips(self) -> bool:
        return bool(self.mixup_alpha or self.cutmix_alpha)

    def output_size(self, catalog: Catalog) -> int:
        if not catalog.classes:
            raise UserError("These items have no labels. Sort them into class folders, or only load them: model=none.")
        if len(catalog.classes) == 1:
            raise UserError(f'The only class is "{catalog.classes[0]}". data.root must hold a folder for each class.')
        if self.cutmix_alpha and len(catalog.layout(0).shape) != 3:
            raise UserError("task.cutmix_alpha cuts boxes out of frames, and these items are not video. Set it to 0.")
        return len(catalog.classes)

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        labels, own = batch.labels, None
        if network.training and self.mixes_clips:
            shift = _partner_shift(batch)
            inputs, own = self._mix(batch.inputs, shift)
            batch = replace(batch, inputs=inputs)
        logits = outputs_of(network, batch)
        smoothing = self.label_smoothing if network.training else 0
        loss = cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing, ignore_index=-1)
        if own is not None:
            others = cross_entropy(logits, labels.roll(shift), reduction="none", label_smoothing=smoothing)
            loss = own * loss + (1 - own) * others
        hits = logits.argsort(dim=1, descending=True, stable=True)[:, :5] == labels[:, None]
        return {"loss": loss, "clip_top1": hits[:, 0], "clip_top5": hits.any(1), "scores": logits.softmax(1)}

    def _mix(self, inputs: Tensor, shift: int) -> tuple[Tensor, float]:
        """Each clip mixed with the one `shift` rows before it, and the share that is still its own."""
        from torchvision import tv_tensors
        from torchvision.transforms import v2

        kinds = [(v2.MixUp, self.mixup_alpha), (v2.CutMix, self.cutmix_alpha)]
        mix = v2.RandomChoice([kind(alpha=alpha) for kind, alpha in kinds if alpha])
        # torchvision only mixes neighbours. So it mixes a black and a white frame, which give each pixel's two shares.
        size = inputs.shape[-2:] if inputs.ndim == 5 else (1, 1)
        black_and_white = torch.arange(2.0, device=inputs.device).view(2, 1, 1, 1, 1).repeat(1, 1, 1, *size)
        mixed, shares = mix(tv_tensors.Video(black_and_white), torch.eye(2))
        of_partner, of_own = mixed.as_subclass(Tensor)[:, 0, 0]
        return inputs.float().roll(shift, 0) * of_partner + inputs.float() * of_own, float(shares[0, 0])


def _partner_shift(batch: Batch) -> int:
    """The least shift that pairs the fewest clips with one of their own item: 4 for items A A A A B B B B."""
    items = batch.receipt.items if batch.receipt else np.arange(len(batch))
    return min(range(1, len(items)), key=lambda shift: (items == np.roll(items, shift)).sum(), default=1)


class Regression(Task):
    """Predicts an item's number, or the target of a clip's last row, by mean squared error.

    A missing target counts as no error. Divide by `present`, the share that is not missing, for the mean of the rest.
    """

    headline = ("mae",)
    goal = None
    sections = ("scatter",)

    def labels(self) -> Labels:
        return Number()

    def output_size(self, catalog: Catalog) -> int:
        row = catalog.layout(0)
        return math.prod(row["target"].shape) if row.names else 1

    def attach(self, network: Network, builder: BatchBuilder, *, fresh: bool) -> None:
        if builder.catalog.layout(0).names:
            return
        network.head.add_module("units", units := Units())
        if fresh:
            if "targets" not in builder.catalog.columns:
                raise UserError("These items have no target. Name one with data.target, or only load them: model=none.")
            units.fit(_numbers(builder.catalog, np.arange(len(builder.catalog))))

    def step(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        outputs = outputs_of(network, batch)
        if batch.targets is None:  # new files
            return {"scores": outputs}
        of_items = batch.targets.ndim == 1
        targets = (batch.targets if of_items else batch.targets[:, -1]).reshape(outputs.shape).float()
        errors = (outputs - targets).masked_fill(targets.isnan(), 0)
        if of_items:
            loss = (errors / network.head.units.deviation).square().mean(1)
            return {"loss": loss, "clip_mae": errors.abs().mean(1), "scores": outputs}
        present = 1 - targets.isnan().float().mean(1)
        return {"loss": errors.square().mean(1), "mae": errors.abs().mean(1), "present": present}

    def evaluation(self, catalog: Catalog) -> Evaluation:
        return RowEvaluation(catalog) if catalog.layout(0).names else Evaluation(catalog)

    def metrics(self, results: Results) -> dict[str, float]:
        from scipy.stats import spearmanr
        from sklearn.metrics import mean_absolute_error

        if not len(results.items):  # rows, whose file says nothing as a whole
            return results.means
        truth, predicted = _numbers(results.catalog, results.items), results.scores[:, 0]
        if np.isnan(truth).any():  # a test set without answers
            return {}
        if not np.isfinite(predicted).all():
            return results.means
        figures = {
            "mae": float(mean_absolute_error(truth, predicted)),
            "baseline_mae": float(np.abs(truth - truth.mean()).mean()),
        }
        if np.ptp(truth) and np.ptp(predicted):  # a constant has no ranks
            figures["spearman"] = float(spearmanr(truth, predicted).statistic)
        return results.means | figures

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        return {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        for truth, scores in zip(_numbers(results.catalog, results.items).tolist(), results.scores.tolist()):
            yield {"label": None if math.isnan(truth) else truth, "prediction": scores[0]}

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return f"{prediction['prediction']:.7g}"


class Units(nn.Module):
    """Ends the head, so that the layers before it work near 0 and 1, whatever the scale of the user's numbers."""

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("deviation", torch.ones(()))

    def fit(self, numbers: np.ndarray) -> None:
        self.mean.fill_(numbers.mean())
        self.deviation.fill_(numbers.std() or abs(numbers.mean()) or 1)

    def forward(self, standard: Tensor) -> Tensor:
        return self.mean + self.deviation * standard


def _numbers(catalog: Catalog, items: np.ndarray) -> np.ndarray:
    return (
        np.asarray(catalog.columns["targets"][items]) if "targets" in catalog.columns else np.full(len(items), np.nan)
    )
