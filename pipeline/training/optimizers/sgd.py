"""`optimizer=sgd`."""

from typing import Any

import torch

from pipeline.settings import Share
from pipeline.training.optimizers.base import Optimizer


class SGD(Optimizer):
    momentum: Share = 0.9
    nesterov: bool = False

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, self.lr, self.momentum, nesterov=self.nesterov and self.momentum > 0)
