"""What a model builds: normalisation, a backbone and a head."""

from typing import Self

import torch
from torch import Tensor, nn


class Network(nn.Module):
    """Takes `batch.inputs` as they are delivered."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, head: nn.Module, mean: Tensor, std: Tensor, features: int = 0) -> None:
        super().__init__()
        self.features = features  # the width of the backbone's output
        self.backbone, self.head = backbone, head
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """With `lengths`, each clip is padding from that frame on."""
        clips = (inputs.float() - self.mean) / self.std
        if lengths is not None and getattr(self.backbone, "takes_lengths", False):
            features = self.backbone(clips, lengths)
        elif lengths is not None and not self.training:  # in training, a clip alone would skew a batch norm
            features = torch.cat([self.backbone(clip[None, :length]) for clip, length in zip(clips, lengths.tolist())])
        else:
            features = self.backbone(clips)
        with torch.autocast(inputs.device.type, enabled=False):  # bfloat16 has no number between 288 and 290
            return self.head(features.float())

    def train(self, mode: bool = True) -> Self:
        """A frozen batch norm keeps its statistics too."""
        super().train(mode)
        for module in self.modules():
            is_batch_norm = hasattr(module, "running_mean") and getattr(module, "affine", False)
            if is_batch_norm and not module.get_parameter("weight").requires_grad:
                module.eval()
        return self

    def standardize(self, inputs: Tensor) -> None:
        """Takes the mean and deviation of each feature from these inputs, ignoring missing values."""
        rows = inputs.double().flatten(0, 1)
        mean = rows.nanmean(0).nan_to_num()
        std = (rows - mean).square().nanmean(0).sqrt()
        self.mean.copy_(mean)
        # A feature that does not vary here may do so later, so it gets the spread of all of them.
        overall = (rows - rows.nanmean()).square().nanmean().sqrt()
        self.std.copy_(torch.where(std > 1e-6 * mean.abs(), std, overall if overall > 1e-6 * mean.abs().max() else 1))
