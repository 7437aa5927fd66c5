"""`parallel=ddp`."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pipeline.training.parallel.base import Parallel, Spread, T
from pipeline.training.world import World


class DDP(Parallel):
    """Every rank holds all of the networks and the optimizers, and the ranks average their gradients."""

    # Whether a step may leave parameters unused. If none ever does, false makes each step a little quicker.
    find_unused_parameters: bool = True

    def across_ranks(
        self, networks: Mapping[str, nn.Module], world: World, device: torch.device, blocks: list[nn.Module]
    ) -> Spread:
        _use_up_warning()
        spread = Replicated(networks, world, device)
        if any(weight.requires_grad for weight in spread.bundle.parameters()):
            spread.wrapped = DistributedDataParallel(spread.bundle, find_unused_parameters=self.find_unused_parameters)
        return spread


class Replicated(Spread):
    wrapped: DistributedDataParallel

    def train(self, work: Callable[[], T]) -> T:
        return self.wrapped(work)

    def accumulating(self) -> AbstractContextManager[Any]:
        return self.wrapped.no_sync()


@cache
def _use_up_warning() -> None:
    """Makes torch give its warning about a needless search for unused parameters, where nobody sees it.

    It gives that once in a process, straight to the standard error, and no filter reaches it.
    """
    with open(os.devnull, "w") as nowhere, torch.random.fork_rng([]):
        wrapped = DistributedDataParallel(nn.Linear(1, 1), find_unused_parameters=True)
        errors = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            wrapped(torch.zeros(1))
        finally:
            os.dup2(errors, 2)
            os.close(errors)
