"""`model=motion`: a small network for your own clips, with nothing to download."""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from pipeline.models.base import Model, Shape

GAIN = 4  # neighbouring frames differ little, so their differences are brought up to the frames' own size
GROUPS = 4


class Motion(Model):
    """Three 3D convolutions on each frame beside its difference from the one before."""

    takes_video = True

    width: int = Field(16, gt=0, multiple_of=GROUPS)  # the first layer's channels

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        widths = [6, self.width, 2 * self.width, 4 * self.width]
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Conv3d(before, after, 3, (1, 2, 2), padding=1), nn.GroupNorm(GROUPS, after), nn.ReLU()]
        return _WithDifferences(*layers), 2 * widths[-1]


class _WithDifferences(nn.Sequential):
    def forward(self, clips: Tensor) -> Tensor:
        differences = GAIN * clips.diff(dim=1, prepend=clips[:, :1])
        maps = super().forward(torch.cat([clips, differences], dim=2).transpose(1, 2)).flatten(2)
        return torch.cat([maps.mean(2), maps.amax(2)], dim=1)  # the maximum finds a small thing in a large scene
