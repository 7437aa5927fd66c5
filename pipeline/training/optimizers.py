"""What `optimizer=` selects. The learning rate is a pure function of the step, so it has no state to save."""

import math
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat

from pipeline.settings import Settings, Share


class Optimizer(Settings):
    lr: NonNegativeFloat = 1e-3
    weight_decay: NonNegativeFloat = 0  # not of biases and norms
    warmup_epochs: NonNegativeFloat = 0
    decay: Literal["constant", "cosine"] = "constant"
    max_grad_norm: PositiveFloat | None = None

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        raise NotImplementedError

    def groups(self, network: torch.nn.Module) -> list[dict[str, Any]]:
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0},
        ]

    def rate(self, step: int, steps_per_epoch: int, epochs: int) -> float:
        warmup = round(self.warmup_epochs * steps_per_epoch)
        if step < warmup:
            return self.lr * (step + 1) / warmup
        progress = (step - warmup) / (epochs * steps_per_epoch - warmup)
        return self.lr * (1 + math.cos(math.pi * progress)) / 2 if self.decay == "cosine" else self.lr


class AdamW(Optimizer):
    betas: tuple[Share, Share] = (0.9, 0.999)

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, self.lr, self.betas)


class SGD(Optimizer):
    momentum: Share = 0.9
    nesterov: bool = False

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, self.lr, self.momentum, nesterov=self.nesterov and self.momentum > 0)
