"""The ranks that torchrun started, or the one process that runs alone. The same code serves both."""

import atexit
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pipeline.errors import UserError

T = TypeVar("T")
PATIENCE = timedelta(hours=12)  # the others wait while rank 0 indexes the dataset


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @staticmethod
    @cache
    def current() -> "World":
        """Joins the other ranks, once for the process: the jobs of a sweep share the group."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
            return World()
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=PATIENCE)
        if not torch.cuda.is_available():  # with NCCL, a failing rank could wait here for ranks that wait for it
            atexit.register(dist.destroy_process_group)
        return World(dist.get_rank(), dist.get_world_size(), int(os.environ.get("LOCAL_RANK", 0)))

    def device(self, kind: str | None) -> torch.device:
        if kind == "cpu" or (kind is None and not torch.cuda.is_available()):
            return torch.device("cpu")
        if self.local_rank >= torch.cuda.device_count():
            found = torch.cuda.device_count()
            raise UserError(f"Rank {self.rank} needs GPU {self.local_rank}, and there are {found}. Try device=cpu.")
        torch.cuda.set_device(self.local_rank)
        return torch.device("cuda", self.local_rank)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            try:
                dist.all_gather_object(values, value)
            except RuntimeError:
                raise UserError(f"Rank {self.rank} has lost another rank, whose own message says why.") from None
        return values

    def first(self, function: Callable[[], T]) -> T:
        """Runs on rank 0 alone. Every rank gets the result, or the error."""
        return self.gather(self._if(self.rank == 0, function))[0]

    def in_turn(self, function: Callable[[], T]) -> T:
        """Runs on rank 0, then once on each other node, then on the rest: what it stores is made once."""
        turn = 0 if self.rank == 0 else 1 if self.local_rank == 0 else 2
        return [self._if(turn == each, function) for each in range(3)][turn]

    def _if(self, chosen: bool, function: Callable[[], Any]) -> Any:
        result, failure = None, None
        try:
            result = function() if chosen else None
        except (UserError, OSError) as error:
            failure = error
        if error_anywhere := next(filter(None, self.gather(failure)), None):
            raise error_anywhere
        return result


def added(parts: Iterable[Mapping[Any, Any]]) -> Any:
    """The ranks' dicts, summed key by key."""
    total: Counter[Any] = Counter()
    for part in parts:
        total.update(part)
    return total
