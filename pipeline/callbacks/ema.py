"""`callbacks=[ema]`."""

from typing import Any

import torch
from pydantic import Field

from pipeline.callbacks.base import Callback
from pipeline.common.trees import updated
from pipeline.errors import UserError
from pipeline.training.loop import Loop


class EMA(Callback):
    """Keeps an exponential moving average of the weights. Validation, evaluation and export use the average."""

    step_timing = "at once"
    carries_over = True

    decay: float = Field(0.999, ge=0, lt=1)  # the share of the average that a step keeps. It rises to this from 0.1.

    def check(self, loop: Loop) -> None:
        if not loop.learner:
            raise UserError("callbacks=[ema] averages a model's weights, and model=none has none.")

    def start(self, loop: Loop) -> None:
        assert loop.learner
        spread, live = loop.learner.spread, loop.learner.runner.network.state_dict()
        average = updated(live, {name: value.clone() for name, value in live.items()})
        for name, stored in self.state.get("weights", {}).items():
            average[name].copy_(spread.restored(stored, live[name]))
        self.state.update(weights=average, steps=self.state.get("steps", 0))
        loop.learner.averaged = average

    @torch.no_grad()
    def after_step(self, loop: Loop, record: dict[str, Any]) -> None:
        assert loop.learner
        # The decay starts low. Otherwise the random initial weights would dominate a short run's average.
        decay = min(self.decay, (1 + self.state["steps"]) / (10 + self.state["steps"]))
        for name, value in loop.learner.runner.network.state_dict().items():
            if value.is_floating_point():
                self.state["weights"][name].lerp_(value, 1 - decay)
            else:
                self.state["weights"][name].copy_(value)
        self.state["steps"] += 1
