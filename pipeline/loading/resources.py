"""What one rank may use for loading, once the other ranks and the other jobs of its sweep have had their share."""

import json
import os
from typing import NamedTuple

from pipeline.common import cluster, machine

SWEEP_VARIABLE = "CLIPLINE_SWEEP"
MEMORY_SHARE = 0.33  # of the free memory, unless `cache.memory_share` says otherwise
MOST_WORKERS = 32


class SweepContext(NamedTuple):
    """What the process that starts a sweep tells its jobs, through the environment."""

    jobs: int = 1
    at_once: int = 1  # the jobs that run side by side on this machine
    scratch: list[str] | None = None  # the address of the scratch file that they share

    @classmethod
    def current(cls) -> "SweepContext":
        return cls(*json.loads(os.environ.get(SWEEP_VARIABLE) or "[]"))

    def announce(self) -> None:
        os.environ[SWEEP_VARIABLE] = json.dumps(self)


class Resources(NamedTuple):
    cores: int
    memory: int  # bytes
    sharers: int  # the ranks and jobs that load on this machine at the same time

    @classmethod
    def of_rank(cls, world_size: int, memory_share: float = MEMORY_SHARE) -> "Resources":
        sharers = cluster.ranks_here(world_size) * SweepContext.current().at_once
        return cls(machine.cores(sharers), int(machine.free_memory() * memory_share / sharers), sharers)

    @property
    def workers(self) -> int:
        """The most workers that are of use. From four cores on, one is left to the training loop."""
        return min(self.cores - (self.cores >= 4), MOST_WORKERS)
