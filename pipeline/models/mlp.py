"""`model=mlp`."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pipeline.models.base import Model, Shape, mean_row


class MLP(Model):
    """For arrays: two layers on each row, then the rows' mean beside the last one. A missing value is the mean."""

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
