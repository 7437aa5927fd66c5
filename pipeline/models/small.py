"""The small models that train from scratch: `model=linear`, `mlp`, `tiny` and `motion`, and also `model=none`."""

import math
from itertools import pairwise

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from pipeline.models.base import Model, Shape, channels_first, mean_row


class NoModel(Model):
    """No model. The run only loads the data, and times it."""


class Linear(Model):
    """A linear head on the mean of an array's rows. A missing value is replaced by the mean."""

    takes_video = False

    standardize: bool = True

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        return _MeanRow(), math.prod(shape[1:])


class _MeanRow(nn.Module):
    takes_lengths = True

    def forward(self, rows: Tensor, lengths: Tensor | None = None) -> Tensor:
        return mean_row(rows.masked_fill(rows.isnan(), 0).reshape(*rows.shape[:2], -1), lengths)


class MLP(Model):
    """A model for arrays. Two layers run on each row, and the head gets their mean output and their output for the last
    row. A missing value is replaced by the mean.
    """

    takes_video = False

    width: PositiveInt = 128  # the size of each layer

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        layers = nn.Linear(math.prod(shape[1:]), self.width), nn.ReLU(), nn.Linear(self.width, self.width), nn.ReLU()
        return _EachRow(*layers), 2 * self.width


class _EachRow(nn.Sequential):
    takes_lengths = True

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        rows = super().forward(inputs.masked_fill(inputs.isnan(), 0).reshape(*inputs.shape[:2], -1))
        last = rows[:, -1] if lengths is None else rows[torch.arange(len(rows)), lengths - 1]
        return torch.cat([mean_row(rows, lengths), last], dim=1)


class Tiny(Model):
    """Three 3D convolutions. They use group norm, so the gradients do not depend on the number of ranks."""

    takes_video = True

    width: PositiveInt = 16  # the first layer's channels

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        widths = [3, self.width, 2 * self.width, 4 * self.width]
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Conv3d(before, after, 3, (1, 2, 2), padding=1), nn.GroupNorm(1, after), nn.ReLU()]
        return channels_first(nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten())), widths[-1]


GAIN = 4  # neighbouring frames differ little, so this scales their differences up to the range of the frames
GROUPS = 4


class Motion(Model):
    """Three 3D convolutions that see each frame together with its difference from the previous frame."""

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
