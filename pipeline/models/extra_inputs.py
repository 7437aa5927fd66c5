"""`model.extra_inputs`: a small network for each further field, whose output joins the backbone's before the head."""

import math

import torch
from torch import Tensor, nn

from pipeline.errors import UserError

WIDTH = 64
OCTAVES = 5


class ExtraInput(nn.Module):
    """Standardises a field's numbers, and marks those that are missing.

    A lone number also comes as sines and cosines of 1, 2, 4, 8 and 16 times itself. Two plain layers would take long to
    learn that hour 11 and hour 12 differ, while 0 and 23 do not.
    """

    mean: Tensor
    std: Tensor
    frequencies: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        size = math.prod(shape)
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))  # a date has more digits than float32
        self.register_buffer("std", torch.ones(size, dtype=torch.float64))
        self.register_buffer("frequencies", 2.0 ** torch.arange(OCTAVES if size == 1 else 0))
        width = 2 * size + 2 * len(self.frequencies)
        self.layers = nn.Sequential(nn.Linear(width, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())

    def _rows(self, values: Tensor) -> Tensor:
        if math.prod(values.shape[1:]) != len(self.mean):
            raise UserError("model.extra_inputs: a field's shape varies. Use clip=dense or a CustomModel.")
        return values.reshape(-1, len(self.mean)).double()

    def fit(self, values: Tensor) -> None:
        rows = self._rows(values)
        self.mean.copy_(rows.nanmean(0).nan_to_num())
        std = (rows - self.mean).square().nanmean(0).sqrt()
        self.std.copy_(torch.where(std > 0, std, 1))

    def forward(self, values: Tensor) -> Tensor:
        standard = ((self._rows(values) - self.mean) / self.std).float()
        missing = standard.isnan()
        parts = [standard.masked_fill(missing, 0), missing.float()]
        if len(self.frequencies):
            parts += [(parts[0] * self.frequencies).sin(), (parts[0] * self.frequencies).cos()]
        return self.layers(torch.cat(parts, dim=1))
