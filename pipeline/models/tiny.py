"""`model=tiny`."""

from itertools import pairwise

from pydantic import PositiveInt
from torch import nn

from pipeline.models.base import Model, Shape, channels_first


class Tiny(Model):
    """Three 3D convolutions. Group norm treats each clip alone, so the number of ranks changes no gradient."""

    takes_video = True

    width: PositiveInt = 16  # the first layer's channels

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        widths = [3, self.width, 2 * self.width, 4 * self.width]
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Conv3d(before, after, 3, (1, 2, 2), padding=1), nn.GroupNorm(1, after), nn.ReLU()]
        return channels_first(nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten())), widths[-1]
