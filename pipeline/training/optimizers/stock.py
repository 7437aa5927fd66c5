"""`optimizer=adamw` and `sgd`."""

from typing import Any

import torch

from pipeline.settings import Share
from pipeline.training.optimizers.base import Optimizer


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    betas: tuple[Share, Share] = (0.9, 0.999)  # the decay rates of the averages of the gradient and of its square

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, self.lr, self.betas)


class SGD(Optimizer):
    """Stochastic gradient descent with momentum."""

    batch_exponent = 1

    momentum: Share = 0.9  # the share of the last update that the next one keeps
    nesterov: bool = False  # whether to use Nesterov's momentum

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, self.lr, self.momentum, nesterov=self.nesterov and self.momentum > 0)
