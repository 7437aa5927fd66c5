"""`model=linear`: nothing but the head, for features that a larger model has made."""

import math

from torch import Tensor, nn

from pipeline.models.base import Model, Shape, mean_row


class Linear(Model):
    """The head alone, on the mean of an array's rows. A missing value is the mean."""

    takes_video = False

    standardize: bool = True

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        return _MeanRow(), math.prod(shape[1:])


class _MeanRow(nn.Module):
    takes_lengths = True

    def forward(self, rows: Tensor, lengths: Tensor | None = None) -> Tensor:
        return mean_row(rows.masked_fill(rows.isnan(), 0).reshape(*rows.shape[:2], -1), lengths)
