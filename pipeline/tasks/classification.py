"""`task=classification`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.records import Catalog
from pipeline.settings import Share
from pipeline.tasks.base import Task, fields_taken, outputs_of

MOSTLY_OWN = 0.8  # a mixed clip with less of its own item says little about it, so the audit does not count it


class Classification(Task):
    """One class for each item. `labels` holds class numbers, `[B]`."""

    headline = ("top1", "macro_f1")

    label_smoothing: Share = 0  # moves this share of the target to the other classes, in training
    # Above 0, turns on mixup, which blends each clip with a clip of another item in the same rank's part of the batch.
    # A warning says if the parts are too small for that. The mixed clips are float32. Extra inputs are blended in the
    # same proportions, so leave this off if the mean of two values is misleading, as it is for hours of the day.
    mixup_alpha: NonNegativeFloat = 0
    # Above 0, turns on cutmix, which pastes in a box of the other clip. With both set, each batch gets one of the two.
    cutmix_alpha: NonNegativeFloat = 0

    @property
    def mixes_clips(self) -> bool:
        """Says whether training blends the clips of a batch."""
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
        labels = batch.labels
        own_weight = None
        if network.training and self.mixes_clips:
            _refuse_unmixable(network, batch)
            shift = _partner_shift(batch)
            inputs, own_weight = self._mix(batch.inputs, shift)
            others = {name: _blended(name, value, own_weight, shift) for name, value in batch.others.items()}
            batch = replace(batch, inputs=inputs, others=others)
        logits = outputs_of(network, batch)
        smoothing = self.label_smoothing if network.training else 0
        loss = cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing, ignore_index=-1)
        if own_weight is not None:
            of_partner = cross_entropy(logits, labels.roll(shift), reduction="none", label_smoothing=smoothing)
            loss = own_weight * loss + (1 - own_weight) * of_partner
        scores = logits.softmax(1)
        hits = logits.argsort(dim=1, descending=True, stable=True)[:, :5] == labels[:, None]
        hits &= scores[:, :1].isfinite()
        values = {"loss": loss, "clip_top1": hits[:, 0], "clip_top5": hits.any(1), "scores": scores}
        if own_weight is not None:
            values["blended"] = torch.full_like(hits[:, 0], own_weight < MOSTLY_OWN)
        return values

    def _mix(self, inputs: Tensor, shift: int) -> tuple[Tensor, float]:
        """Mixes each clip with the one `shift` rows before it. Also returns the fraction of a clip that remains."""
        from torchvision import tv_tensors
        from torchvision.transforms import v2

        kinds = [(v2.MixUp, self.mixup_alpha), (v2.CutMix, self.cutmix_alpha)]
        mix = v2.RandomChoice([kind(alpha=alpha) for kind, alpha in kinds if alpha])
        # torchvision only mixes neighbouring rows. So we let it mix a black and a white frame, and read each pixel's
        # two weights from the result.
        size = inputs.shape[-2:] if inputs.ndim == 5 else (1, 1)
        black_and_white = torch.arange(2.0, device=inputs.device).view(2, 1, 1, 1, 1).repeat(1, 1, 1, *size)
        mixed, shares = mix(tv_tensors.Video(black_and_white), torch.eye(2))
        of_partner, of_own = mixed.as_subclass(Tensor)[:, 0, 0]
        return inputs.float().roll(shift, 0) * of_partner + inputs.float() * of_own, float(shares[0, 0])


def _refuse_unmixable(network: nn.Module, batch: Batch) -> None:
    for name in set(fields_taken(network)) - {"inputs", "lengths"}:
        if isinstance(batch[name], list) or not batch[name].is_floating_point():
            raise UserError(f'The model takes "{name}", which cannot be mixed. Leave mixup and cutmix off.')


def _blended(name: str, value: Any, own_weight: float, shift: int) -> Any:
    """Mixes an extra field with the same weights as the labels. A mixed clip gets the longer of the two lengths."""
    if name == "lengths":
        return torch.maximum(value, value.roll(shift, 0))
    if isinstance(value, list) or not value.is_floating_point():
        return value
    partner = value.roll(shift, 0)
    return own_weight * value + (1 - own_weight) * torch.where(partner.isnan(), value, partner)


def _partner_shift(batch: Batch) -> int:
    """Returns the smallest shift that pairs the fewest clips with a clip of the same item.

    For the items A A A A B B B B, that is 4.
    """
    items = batch.receipt.items if batch.receipt else np.arange(len(batch))
    return min(range(1, len(items)), key=lambda shift: (items == np.roll(items, shift)).sum(), default=1)
