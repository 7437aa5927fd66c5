"""What `task=` selects: the size of the head, the loss, and the metrics."""

import math
from collections.abc import Mapping

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.errors import UserError
from pipeline.loading import Batch
from pipeline.records import Catalog
from pipeline.settings import Settings, Share


class Task(Settings):
    def output_size(self, catalog: Catalog) -> int:
        raise NotImplementedError

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Values for each clip, `[B]`, whose means are logged. "loss" is the one that is trained on.

        "scores", `[B, classes]`, are averaged over each item's clips in validation, for item-level accuracy.
        """
        raise NotImplementedError

    def merit(self, metrics: Mapping[str, float]) -> list[float]:
        """Orders validation results. The highest is kept as the best checkpoint."""
        return [metrics.get("top1", 0), -metrics["loss"]]


class Classification(Task):
    label_smoothing: Share = 0
    mixup_alpha: NonNegativeFloat = 0
    cutmix_alpha: NonNegativeFloat = 0  # with both set, each batch gets one of the two

    def output_size(self, catalog: Catalog) -> int:
        if not catalog.classes:
            raise UserError("These items have no labels. Sort them into class folders, or only load them: model=none.")
        if len(catalog.classes) == 1:
            raise UserError(f'The only class is "{catalog.classes[0]}". data.root must hold a folder for each class.')
        if self.cutmix_alpha and len(catalog.layout(0).shape) != 3:
            raise UserError("task.cutmix_alpha cuts boxes out of frames, and these items are not video. Set it to 0.")
        return len(catalog.classes)

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        inputs, labels, own = batch.inputs, batch.labels, None
        if network.training and (self.mixup_alpha or self.cutmix_alpha):
            inputs, own = self._mix(inputs)
        logits = network(inputs).float()
        smoothing = self.label_smoothing if network.training else 0
        loss = cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing, ignore_index=-1)
        if own is not None:
            others = cross_entropy(logits, labels.roll(1), reduction="none", label_smoothing=smoothing)
            loss = own * loss + (1 - own) * others
        hits = logits.argsort(dim=1, descending=True, stable=True)[:, :5] == labels[:, None]
        return {"loss": loss, "clip_top1": hits[:, 0], "clip_top5": hits.any(1), "scores": logits.softmax(1)}

    def _mix(self, inputs: Tensor) -> tuple[Tensor, float]:
        """Each clip mixed with the one before it, and the share that is still its own."""
        from torchvision import tv_tensors
        from torchvision.transforms import v2

        kinds = [(v2.MixUp, self.mixup_alpha), (v2.CutMix, self.cutmix_alpha)]
        mix = v2.RandomChoice([kind(alpha=alpha) for kind, alpha in kinds if alpha])
        clips = inputs.float() if inputs.ndim == 5 else inputs.float().reshape(len(inputs), 1, 1, 1, -1)
        mixed, shares = mix(tv_tensors.Video(clips), torch.eye(len(inputs)))
        return mixed.as_subclass(Tensor).reshape(inputs.shape), float(shares[0, 0])


class Regression(Task):
    """Predicts the target of each clip's last row, by mean squared error.

    A missing target counts as no error. Divide by `present`, the share that is not missing, for the mean of the rest.
    """

    def output_size(self, catalog: Catalog) -> int:
        if not catalog.layout(0).names:
            raise UserError("These items have no target. Name one with data.target, or only load them: model=none.")
        return math.prod(catalog.layout(0)["target"].shape)

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert batch.targets is not None
        outputs = network(batch.inputs).float()
        targets = batch.targets[:, -1].reshape(outputs.shape).float()
        errors = (outputs - targets).masked_fill(targets.isnan(), 0)
        return {
            "loss": errors.square().mean(1),
            "mae": errors.abs().mean(1),
            "present": 1 - targets.isnan().float().mean(1),
        }
