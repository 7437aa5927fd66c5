"""`optimizer=adamw`."""

from typing import Any

import torch

from pipeline.settings import Share
from pipeline.training.optimizers.base import Optimizer


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    betas: tuple[Share, Share] = (0.9, 0.999)  # the decay rates of the averages of the gradient and of its square

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, self.lr, self.betas)
