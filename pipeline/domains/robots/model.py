"""`model=policy`."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pipeline.domains.robots.statistics import scale_of, training_rows
from pipeline.errors import UserError
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.base import Shape
from pipeline.models.custom import CustomModel
from pipeline.models.extra_inputs import convolutions
from pipeline.models.network import Network

STATE = "observation.state"
SPOTS = 16  # the number of spots that each camera's network finds in a frame
FARTHEST = 10_000  # millimetres
SHARPNESS = 4  # scales the logits. Without it, a spot begins as a blur over the whole frame, and learns slowly.


class Policy(CustomModel):
    """A small policy for `task=imitation`, on every camera and `observation.state`. Two convolutions find spots in
    each camera's last frame. Three layers then take their places, the last state, and its changes over the clip.
    """

    takes_fields = (STATE,)

    width: PositiveInt = 256  # the width of the first layer after the cameras

    def input_fields(self, spec: BatchSpec) -> tuple[str, ...]:
        if self.extra_inputs:
            raise UserError("model=policy takes no model.extra_inputs. Subclass it, or use a stock model.")
        return (*spec.cameras, STATE)

    def module(self, shapes: Mapping[str, Shape], outputs: int) -> nn.Module:
        return PolicyNetwork(shapes, self.width, self.dropout, outputs)

    def initialize(self, network: Network, builder: BatchBuilder) -> None:
        episodes = training_rows(builder.catalog, STATE)
        states = np.concatenate(episodes, dtype=np.float64)
        changes = np.concatenate([np.diff(rows, axis=0, prepend=rows[:1]) for rows in episodes])
        statistics = {"mean": np.nanmean(states, axis=0), "scale": scale_of(states), "change_scale": scale_of(changes)}
        for name, values in statistics.items():
            network.backbone.get_buffer(name).copy_(torch.as_tensor(values))


class Spots(nn.Module):
    """Maps uint8 `[B, 3, H, W]`, or millimetres `[B, 1, H, W]`, to the x and y of each spot, from -1 to 1."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.is_depth = channels == 1
        self.layers = nn.Sequential(*convolutions(channels, 8, 16), nn.Conv2d(16, SPOTS, 1))

    def forward(self, frames: Tensor) -> Tensor:
        scaled = frames.nan_to_num().clamp(0, FARTHEST) / 1000 - 1 if self.is_depth else frames / 64 - 2
        maps = SHARPNESS * self.layers(scaled).float()
        weights = maps.flatten(2).softmax(2).view_as(maps)
        places = []
        for along in (weights.sum(2), weights.sum(3)):
            places.append((along * torch.linspace(-1, 1, along.shape[2], device=maps.device)).sum(2))
        return torch.cat(places, dim=1)


class PolicyNetwork(nn.Module):
    mean: Tensor
    scale: Tensor
    change_scale: Tensor

    def __init__(self, shapes: Mapping[str, Shape], width: int, dropout: float, outputs: int) -> None:
        super().__init__()
        self.cameras = sorted(shapes.keys() - {STATE})  # another dataset may list them in another order
        self.spots = nn.ModuleList(Spots(shapes[name][1]) for name in self.cameras)
        for name in ("mean", "scale", "change_scale"):
            self.register_buffer(name, torch.ones(shapes[STATE][1:]))
        features = 2 * SPOTS * len(self.cameras) + math.prod(shapes[STATE])
        self.layers = nn.Sequential(
            nn.Linear(features, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, outputs), nn.Dropout(dropout)
        )

    def forward(self, **fields: Tensor) -> Tensor:
        states = fields[STATE]
        changes = (states[:, 1:] - states[:, :-1]) / self.change_scale
        motion = torch.cat([changes, (states[:, -1:] - self.mean) / self.scale], dim=1)
        seen = [spots(fields[name][:, -1]) for name, spots in zip(self.cameras, self.spots)]
        return self.layers(torch.cat([motion.nan_to_num().flatten(1), *seen], dim=1))
