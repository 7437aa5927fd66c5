"""The base class of methods, which is also the default one, and the step that a method is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.models.network import Network
from pipeline.settings import Settings
from pipeline.tasks.base import Task
from pipeline.training.optimizers.base import Optimizer

Values = dict[str, Tensor]  # a value for each clip, as a task's `step` returns them
Objective = Callable[[Batch], Values]


@dataclass(frozen=True)
class Step:
    """One training step, as a method sees it. torch's generator is seeded from the step's number and the rank."""

    number: int  # the number of steps before this one
    task: Task  # the run's task
    networks: Mapping[str, Any]  # the method's networks by name. Any further one that is all frozen is in eval mode.
    _learn: Callable[[Objective, str | None], None]

    def learn(self, objective: Objective, optimizer: str | None = None) -> None:
        """Makes one update with the optimizer of this name, by default the first. Every rank must make the same calls.

        `objective` gets the batch, or with `accumulate` each part of it, and returns a value for each clip, as a task's
        `step` does. Call the networks only in there. Clipline adds mixed precision, averages "loss" over the global
        batch, clips the gradient and sets the learning rate. It logs the mean of each value, and for any optimizer but
        the first puts the optimizer's name in front, as in `critic_loss`. Of several calls with one optimizer, it logs
        the last.
        """
        self._learn(objective, optimizer)


class Method(Settings):
    """One network, one optimizer, and the task's loss. A subclass overrides only what it does differently."""

    # The name of the network that validation, `evaluate`, `predict` and `export` use. By default it is the first.
    validated: ClassVar[str | None] = None

    def networks(self, network: Network, spec: BatchSpec) -> dict[str, nn.Module]:
        """Takes the network of the model and the task, and returns all networks by name, with that one first."""
        return {"network": network}

    def optimizers(self, networks: Mapping[str, Any], recipe: Optimizer) -> dict[str, torch.optim.Optimizer]:
        """Returns the optimizers by name. `recipe.over(...)` makes one as `optimizer=` describes it.

        An optimizer may have a learning rate of its own, which the recipe's warm-up and decay then scale.
        """
        return {"main": recipe.over(*networks.values())}

    def update(self, step: Step) -> None:
        """Makes one step's updates, by calling `step.learn` once or more."""
        first = next(iter(step.networks.values()))
        step.learn(lambda batch: self.forward(step.task, first, batch))

    def forward(self, task: Task, network: Any, batch: Batch) -> Values:
        """Returns the values of each clip, for validation and prediction. The default `update` trains on them too."""
        return task.step(network, batch)

    def initial_memory(self, network: Any) -> Tensor | None:
        """Returns what a network with memory remembers before an item's first clip, or None for no memory.

        With `sampler=lanes`, `batch["memory"]` then has a row for each clip. Return the new rows as the value "memory",
        and the item's next clip gets them, without their gradient.
        """
        return None

    @cached_property
    def state(self) -> dict[str, Any]:
        """A dict of tensors and plain values that are the same on all ranks. A checkpoint holds rank 0's."""
        return {}

    @cached_property
    def rank_state(self) -> dict[str, Any]:
        """A dict like `state` that is each rank's own. A resume on another number of ranks does not restore it."""
        return {}
