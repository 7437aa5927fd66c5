"""`model=forecaster`: features for every pixel, from which `task=next_frames` draws."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pipeline.models.base import Model, Shape


class Forecaster(Model):
    """Convolutions at full size over the clip's last frames, for `task=next_frames`.

    The features are `[B, H, W, width]`.
    """

    takes_video = True

    width: PositiveInt = 32  # the channels of each layer
    history: PositiveInt = 3  # how many of the clip's last frames it sees

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        frames = min(self.history, shape[0])
        layers = [nn.Conv2d(3 * frames, self.width, 5, padding=2), nn.ReLU()]
        for dilation in (2, 1):
            layers += [nn.Conv2d(self.width, self.width, 3, padding=dilation, dilation=dilation), nn.ReLU()]
        return _LastFrames(frames, nn.Sequential(*layers)), self.width


class _LastFrames(nn.Module):
    def __init__(self, frames: int, layers: nn.Module) -> None:
        super().__init__()
        self.frames = frames
        self.layers = layers

    def forward(self, clips: Tensor) -> Tensor:
        recent = clips[:, -self.frames :]
        channels = torch.cat([recent[:, -1:], recent.diff(dim=1)], dim=1).flatten(1, 2)
        return self.layers(channels.contiguous(memory_format=torch.channels_last)).movedim(1, -1)
