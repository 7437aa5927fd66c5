"""`callbacks=[hard_examples]`."""

from typing import Any

import numpy as np
import torch
from pydantic import Field

from pipeline.callbacks.base import Callback
from pipeline.errors import UserError
from pipeline.training.loop import Loop


class HardExamples(Callback):
    """Draws the items with a high recent loss more often. It sets the items' weights after each epoch."""

    memory: float = Field(0.5, ge=0, lt=1)  # the share of an item's running loss that is kept at each update
    uniform: float = Field(0.5, gt=0, le=1)  # the share of the draws that ignores the loss, so that every item is seen
    most: float = Field(10, ge=1)  # caps an item's loss at this many times the mean loss

    def check(self, loop: Loop) -> None:
        if not loop.learner or not loop.schedule.order.adjustable:
            raise UserError("callbacks=[hard_examples] needs a model, and sampler.weighted=true.")

    def start(self, loop: Loop) -> None:
        self.state.setdefault("losses", torch.full([len(loop.schedule.catalog)], torch.nan, dtype=torch.float64))

    def after_step(self, loop: Loop, record: dict[str, Any]) -> None:
        assert loop.learner and loop.receipt
        recent = self.state["losses"].numpy()
        own = loop.learner.clip_values.get("loss", torch.zeros(0)).flatten().tolist()
        for items, losses in loop.world.gather((loop.receipt.items.tolist(), own)):
            for item, loss in zip(items, losses):
                recent[item] = loss if np.isnan(recent[item]) else self.memory * recent[item] + (1 - self.memory) * loss

    def after_validation(self, loop: Loop, record: dict[str, Any]) -> None:
        recent = self.state["losses"].numpy().clip(min=0)
        mean = np.nanmean(recent) or 1
        hardness = np.nan_to_num(recent / mean, nan=1).clip(max=self.most)  # an item not yet seen counts as average
        weights = self.uniform + (1 - self.uniform) * hardness
        for name in loop.schedule.sampler.columns():  # multiply by the user's own weights
            weights *= loop.schedule.catalog.columns[name][np.arange(len(weights))]
        loop.set_weights(weights)
