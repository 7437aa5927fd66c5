"""What a model builds: normalisation, a backbone and a head."""

from typing import Any, Self

import torch
from torch import Tensor, nn


class Network(nn.Module):
    """Normalises a clip, and runs a backbone and a head. It takes its fields by name, or the inputs first."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, head: nn.Module, mean: Tensor, std: Tensor, features: int = 0) -> None:
        super().__init__()
        self.features = features  # the width of the head's input
        self.outputs = 1  # the output size that the network was built for
        self.backbone = backbone  # turns normalised clips into features
        self.head = head  # turns the features into the outputs
        self.extras = nn.ModuleList()  # an `ExtraInput` for each of `extra_names`
        self.extra_names: list[str] = []
        self.takes: tuple[str, ...] = ("inputs", "lengths")  # the fields that `outputs_of` passes to the network
        self.trains_on_padding = False  # true for some resumed runs of earlier releases
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None, **extras: Tensor) -> Tensor:
        """Returns the head's outputs. If `lengths` is given, a clip's frames from its length on are padding."""
        features = self._features((inputs.float() - self.mean) / self.std, lengths)
        with torch.autocast(inputs.device.type, enabled=False):  # bfloat16 has no number between 288 and 290
            features = features.float()
            for name, extra in zip(self.extra_names, self.extras):
                features = _side_by_side(features, extra(extras[name]))
            return self.head(features)

    def run_backbone(self, clips: Tensor) -> Tensor:
        """Runs the backbone, without autocast for single-frame clips on the CPU.

        On some CPUs, torch 2.14's 3D convolution of a single frame is wrong in bfloat16.
        """
        if clips.is_cpu and clips.ndim == 5 and torch.is_autocast_enabled("cpu") and clips.shape[1] == 1:
            with torch.autocast("cpu", enabled=False):
                return self.backbone(clips)
        return self.backbone(clips)

    def _features(self, clips: Tensor, lengths: Tensor | None) -> Tensor:
        if lengths is None:
            return self.run_backbone(clips)
        if getattr(self.backbone, "takes_lengths", False):  # a user's backbone may lack this attribute
            return self.backbone(clips, lengths)
        if self.training and self.trains_on_padding:
            return self.backbone(clips)
        # Run each clip alone, without its padding. A single clip would skew a batch norm's statistics, so the batch
        # norms run in evaluation mode.
        norms = learning_norms(self.backbone)
        for norm in norms:
            norm.eval()
        features = [self.backbone(clip[None, : max(length, 1)]) for clip, length in zip(clips, lengths.tolist())]
        for norm in norms:
            norm.train()
        return torch.cat(features)

    @property
    def holds_norms(self) -> bool:
        """Says whether the network has batch norms whose statistics stay fixed when clips come with `lengths`."""
        takes_them_alone = type(self).forward is Network.forward and not getattr(self.backbone, "takes_lengths", False)
        return takes_them_alone and bool(learning_norms(self.backbone))

    @torch.no_grad()
    def measure_norms(self, inputs: Tensor, lengths: Tensor) -> None:
        """Sets the statistics of untrained batch norms from these clips, cut to the shortest to remove the padding."""
        norms: list[Any] = learning_norms(self.backbone)
        if any(norm.running_mean.any() for norm in norms):
            return
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.momentum = 1.0
        self.backbone((inputs[:, : int(lengths.min())].float() - self.mean) / self.std)
        for norm, momentum in zip(norms, momenta):
            norm.momentum = momentum

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode, but keeps frozen batch norms in evaluation mode, so their statistics stay fixed."""
        super().train(mode)
        for module in _batch_norms(self):
            if not all(parameter.requires_grad for parameter in module.parameters(recurse=False)):
                module.eval()
        return self

    def standardize(self, inputs: Tensor) -> None:
        """Takes the mean and deviation of each feature from these inputs, ignoring values that are not finite."""
        rows = inputs.double().flatten(0, 1).nan_to_num(torch.nan, torch.nan, torch.nan)
        mean = rows.nanmean(0).nan_to_num()
        std = (rows - mean).square().nanmean(0).sqrt()
        self.mean.copy_(mean)
        # A feature that is constant here may vary later, so it gets the standard deviation of all features together.
        overall = (rows - rows.nanmean()).square().nanmean().sqrt()
        self.std.copy_(torch.where(std > 1e-6 * mean.abs(), std, overall if overall > 1e-6 * mean.abs().max() else 1))


def learning_norms(network: nn.Module) -> list[nn.Module]:
    """Returns the batch norms that are in training mode."""
    return [module for module in _batch_norms(network) if module.training]


def _batch_norms(network: nn.Module) -> list[nn.Module]:
    return [module for module in network.modules() if "running_mean" in dict(module.named_buffers(recurse=False))]


def _side_by_side(features: Tensor, extra: Tensor) -> Tensor:
    """Appends `extra` to the features' last axis. It is repeated along any middle axes, such as those of pixels."""
    spread = extra.view(extra.shape[0], *[1] * (features.ndim - 2), extra.shape[1]).expand(*features.shape[:-1], -1)
    return torch.cat([features, spread], dim=-1)
