"""`parallel=fsdp`. torch's modules for it take a second to import, so only a run on several ranks does."""

from collections.abc import Mapping

import torch
from torch import nn

from pipeline.training.parallel.base import Parallel, Spread
from pipeline.training.world import World


class FSDP(Parallel):
    """Each rank holds a slice of every weight, gradient and optimizer state, and saves that slice itself."""

    reads_lazily = True

    # Whether training goes on while a checkpoint is written. Each rank then copies its slice to the CPU's memory.
    # Null does so on GPUs. On the CPU, the copy would use up much of the memory that slicing has saved.
    overlap_saving: bool | None = None

    def across_ranks(
        self, networks: Mapping[str, nn.Module], world: World, device: torch.device, blocks: list[nn.Module]
    ) -> Spread:
        from pipeline.training.parallel.sliced import Sliced

        overlaps = device.type != "cpu" if self.overlap_saving is None else self.overlap_saving
        return Sliced(networks, world, device, blocks, overlap_saving=overlaps)
