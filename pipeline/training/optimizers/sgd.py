"""`optimizer=sgd`."""

from typing import Any

import torch

from pipeline.settings import Share
from pipeline.training.optimizers.base import Optimizer


class SGD(Optimizer):
    """Stochastic gradient descent with momentum."""

    momentum: Share = 0.9  # the share of the last update that the next one keeps
    nesterov: bool = False  # whether to use Nesterov's momentum

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, self.lr, self.momentum, nesterov=self.nesterov and self.momentum > 0)
