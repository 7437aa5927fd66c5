"""`model=differences`."""

import torch
from pipeline.models.base import Model, Shape
from torch import Tensor, nn


class Differences(Model):
    """Looks at each frame beside what changes before the next. Its attributes are config keys, such as model.width."""

    width: int = 16

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        """A module and its number of features. Clipline puts normalisation before it, and a head after it."""
        return Backbone(self.width), 2 * self.width


class Backbone(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(6, width, 5, stride=2, padding=2),
            nn.GroupNorm(1, width),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            nn.GroupNorm(1, 2 * width),
            nn.ReLU(),
        )

    def forward(self, clips: Tensor) -> Tensor:
        """From `[B, T, 3, H, W]` to `[B, features]`."""
        if clips.shape[1] == 1:  # a picture
            clips = clips.repeat(1, 2, 1, 1, 1)
        pairs = torch.cat([clips[:, :-1], clips[:, 1:] - clips[:, :-1]], dim=2)
        features = self.layers(pairs.flatten(0, 1)).mean(dim=(2, 3))
        return features.unflatten(0, pairs.shape[:2]).mean(dim=1)
