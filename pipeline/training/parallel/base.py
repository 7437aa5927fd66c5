"""The settings that all kinds of parallelism share, and `Spread`, which is networks that are whole on their device."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from pydantic import PositiveInt
from torch import nn
from torch.utils.checkpoint import checkpoint

from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.runs import checkpoints, shards
from pipeline.runs.folder import Run
from pipeline.settings import Settings
from pipeline.training.world import USE_THE_CPU, World

T = TypeVar("T")


class Bundle(nn.Module):
    """All networks as one module. The work runs inside its `forward`, so it may call their parts freely."""

    def __init__(self, networks: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleDict(networks)

    def forward(self, work: Callable[[], T]) -> T:
        return work()


class Spread:
    """Networks on the ranks' devices. It says how to run them, and how to save and load their tensors."""

    is_sliced = False  # whether a rank holds only a part of each tensor

    def __init__(self, networks: Mapping[str, nn.Module], world: World, device: torch.device) -> None:
        self.networks = dict(networks)
        self.world = world
        self.device = device
        self.bundle = Bundle(networks)
        try:
            self.place()
        except torch.OutOfMemoryError:
            raise UserError(f"The GPU is out of memory, even for the model alone. {USE_THE_CPU}") from None

    def place(self) -> None:
        for network in self.networks.values():
            network.to(self.device)

    def fillers(self, batch: Batch, parts: int, *, training: bool) -> list[Batch]:
        """Returns what a rank with this many parts of a batch must also run, to keep pace. They count for nothing."""
        return [batch.blank()] if training and not parts else []

    def train(self, work: Callable[[], T]) -> T:
        """Runs a forward pass that a backward pass will follow."""
        return work()

    def evaluate(self, work: Callable[[], T], *, irregular: bool = False) -> T:
        """Runs a forward pass alone. It is `irregular` if ranks may call a part a different number of times."""
        return work()

    def accumulating(self) -> AbstractContextManager[Any]:
        """Surrounds the forward and backward pass of each part of a batch but the last."""
        return nullcontext()

    def restored(self, stored: Any, like: torch.Tensor | None = None) -> Any:
        """Returns this rank's part of a value from a checkpoint. `like` is a live tensor with the same shape."""
        return shards.whole(stored)

    def save(self, run: Run, name: str, state: dict[str, Any]) -> None:
        """Saves a checkpoint, or begins to. Every rank calls it."""
        self.world.on_main_rank(lambda: checkpoints.save_checkpoint(run, name, state))

    def finish_saving(self) -> None:
        """Returns once every checkpoint is on the disk."""


class Parallel(Settings):
    """Puts networks on the ranks."""

    reads_lazily: ClassVar[bool] = False  # whether a rank needs only a part of a checkpoint's tensors

    # Activation checkpointing: each block's activations are computed again in the backward pass, and not kept. That
    # saves memory, and takes about a third longer. A batch norm in a block then updates its statistics twice a step.
    recompute: bool = False
    # A block is a member of an `nn.Sequential` or an `nn.ModuleList` with at least this many parameters, not counting
    # those of the blocks within it. `fsdp` gathers one block at a time, and all other parameters for the whole pass.
    block_parameters: PositiveInt = 1_000_000

    def spread(
        self, networks: Mapping[str, nn.Module], world: World, device: torch.device, *, regular: bool = True
    ) -> Spread:
        """Puts the networks on the device. They are `regular` if every batch calls their parts equally often."""
        blocks = list(self._blocks(Bundle(networks)))
        if self.recompute and not blocks:
            raise UserError("parallel.recompute finds no block in this model. Lower parallel.block_parameters.")
        if self.recompute and not regular and any(getattr(each, "holds_norms", False) for each in networks.values()):
            raise UserError("parallel.recompute cannot be used with batch norms and clips of different lengths.")
        for block in blocks if self.recompute else ():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        if not world.is_distributed:
            return Spread(networks, world, device)
        return self.across_ranks(networks, world, device, blocks if regular else [])

    def across_ranks(
        self, networks: Mapping[str, nn.Module], world: World, device: torch.device, blocks: list[nn.Module]
    ) -> Spread:
        raise NotImplementedError

    def read(self, path: Path, world: World) -> dict[str, Any]:
        return checkpoints.read_checkpoint(path, lazily=self.reads_lazily and world.is_distributed)

    def _blocks(self, bundle: Bundle) -> Iterator[nn.Module]:
        """Yields the blocks, inner ones first. A module that shares a parameter with another part is none."""
        uses = Counter(id(weight) for _, weight in bundle.named_parameters(remove_duplicate=False))
        lists = [module for module in bundle.modules() if isinstance(module, nn.Sequential | nn.ModuleList)]
        taken: set[int] = set()
        for member in (member for modules in reversed(lists) for member in modules):
            own = [weight for weight in member.parameters() if id(weight) not in taken]
            is_callable = type(member).forward is not nn.Module.forward
            is_large = sum(weight.numel() for weight in own) >= self.block_parameters
            if is_callable and is_large and all(uses[id(weight)] == 1 for weight in own):
                taken.update(map(id, own))
                yield member
