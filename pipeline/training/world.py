"""Coordinates the ranks that a launcher started. A process that runs alone is a world with one rank."""

import atexit
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pipeline.common import cluster
from pipeline.errors import UserError

log = logging.getLogger(__name__)
T = TypeVar("T")
GLOO_TIMEOUT = timedelta(hours=12)  # the others wait while rank 0 indexes the dataset
# NCCL may not notice that a rank is gone, so this timeout ends the others. CLIPLINE_NCCL_MINUTES overrides it.
GRADIENTS = timedelta(minutes=30)
RENDEZVOUS_TIMEOUT = timedelta(minutes=10)  # for all of a job's tasks to start
MOMENT = timedelta(seconds=15)  # for ranks that will arrive at once if they arrive at all
USE_THE_CPU = 'To use the CPU, put CUDA_VISIBLE_DEVICES="" before the command, or give pipeline.load device="cpu".'


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    side_group: Any = None  # still works when the ranks are out of step in the main one
    patient_group: Any = None  # a gloo group for all but the network's tensors. gloo notices a lost rank at once.
    background_group: Any = None  # a second gloo group, for a background thread

    @staticmethod
    @cache
    def current() -> "World":
        """Returns this process's world. It joins the other ranks only once, so the jobs of a sweep share the group."""
        place = cluster.place()
        if place.size == 1:
            return World()
        store = None  # torchrun has its own
        if place.launcher != "torchrun":
            store = _rendezvous(place)
            if store is None:
                return World()
        return World.joined(place, store)

    @staticmethod
    def joined(place: cluster.Place, store: dist.Store | None) -> "World":
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        limit = _gradient_limit() if torch.cuda.is_available() else GLOO_TIMEOUT
        dist.init_process_group(backend, store=store, rank=place.rank, world_size=place.size, timeout=limit)
        atexit.register(_leave)
        patient_group, background_group = (dist.new_group(backend="gloo", timeout=GLOO_TIMEOUT) for _ in range(2))
        dist.all_reduce(torch.zeros(1))  # a barrier, so that all ranks reach the next line within its short timeout
        side_group = dist.new_group(backend="gloo", timeout=MOMENT)
        return World(place.rank, place.size, place.local_rank, side_group, patient_group, background_group)

    @property
    def is_distributed(self) -> bool:
        """Whether there is a process group. A single rank has one only when `make gpu` tests the backend."""
        return self.size > 1 or self.patient_group is not None

    def in_background(self) -> "World":
        """Returns the same ranks with a separate group, so that a second thread's exchanges stay apart from ours."""
        return replace(self, patient_group=self.background_group)

    def device(self, kind: str | None) -> torch.device:
        if kind is None and not torch.cuda.is_available() and _has_gpu():
            log.warning(
                f"This machine has an NVIDIA GPU that torch {torch.__version__} cannot use, so the CPU is used. "
                "Install a torch that fits the driver (see docs/clusters.md), or set device=cpu."
            )
        if kind == "cpu" or (kind is None and not torch.cuda.is_available()):
            return torch.device("cpu")
        gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        number = cluster.gpu_number(self.local_rank, gpu_count)
        if number >= gpu_count:
            raise UserError(f"Rank {self.rank} needs GPU {number}, and there are {gpu_count}. Try device=cpu.")
        device = torch.device("cuda", number)
        if _has_kernels(device):
            return device
        lack = (
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}. "
            "Install a torch that fits this GPU (see docs/clusters.md)"
        )
        if kind == "cuda" or self.size > 1:  # the other ranks may have GPUs that work
            raise UserError(f"{lack}, or set device=cpu.")
        log.warning(f"{lack}. The CPU is used.")
        return torch.device("cpu")

    def require_own_gpus(self, device: torch.device) -> None:
        """Raises if two ranks have the same GPU, which NCCL cannot work with."""
        if self.size == 1:
            return
        gpus = self.gather(str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else self.rank)
        if len(set(gpus)) < self.size:
            raise UserError(
                f"{self.size} ranks have only {len(set(gpus))} GPUs between them. Start one task for each GPU, "
                "as with srun --gpus-per-task 1, or set device=cpu."
            )

    def all_have_failed(self) -> bool:
        """Tells a failed rank whether the others have failed too. Only then can they start another job together."""
        try:
            if self.size > 1:
                dist.all_reduce(torch.zeros(1), group=self.side_group)
        except RuntimeError:
            return False
        return True

    def gather(self, value: T) -> list[T]:
        """Gives every rank's value to every rank."""
        values: list[Any] = [value] * self.size
        if self.is_distributed:
            try:
                dist.all_gather_object(values, value, self.patient_group)
            except RuntimeError:
                raise UserError(f"Rank {self.rank} has lost another rank, whose own message says why.") from None
        return values

    def on_main_rank(self, function: Callable[[], T]) -> T:
        """Runs the function on rank 0 only. Every rank gets its result, or its error."""
        return self.gather(self._run_if(self.rank == 0, function))[0]

    def on_each_rank(self, function: Callable[[], T]) -> T:
        """Runs the function on every rank. If one of them meets a user's mistake, all raise it."""
        return self._run_if(True, function)

    def main_rank_first(self, function: Callable[[], T]) -> T:
        """Runs the function on rank 0, then on the first rank of each other node, and then on the remaining ranks.

        Whatever the function stores on disk is therefore made only once.
        """
        later_turn = 1 if self.local_rank == 0 else 2
        turn = 0 if self.rank == 0 else later_turn
        results = [self._run_if(turn == current_turn, function) for current_turn in range(3)]
        return results[turn]

    def _run_if(self, chosen: bool, function: Callable[[], Any]) -> Any:
        result = failure = None
        try:
            result = function() if chosen else None
        except (UserError, OSError) as error:
            failure = error
        for rank_failure in self.gather(failure):
            if rank_failure:
                raise rank_failure
        return result


def _rendezvous(place: cluster.Place) -> dist.Store | None:
    """Connects to the job's other tasks, and returns their shared store. Returns None if no other task is running."""
    host, port = cluster.meeting_point()
    patience = MOMENT if cluster.may_be_alone() else RENDEZVOUS_TIMEOUT
    try:
        return dist.TCPStore(host, port, place.size, is_master=place.rank == 0, timeout=patience)
    except RuntimeError:
        if not cluster.may_be_alone():
            raise UserError(
                f"The job's {place.size} tasks did not meet at {host}:{port}. Set MASTER_ADDR and MASTER_PORT."
            ) from None
    log.warning(f"Slurm gave this job {place.size} tasks, but only this one runs. Start it with srun to use them all.")
    return None


def _gradient_limit() -> timedelta:
    minutes = os.environ.get("CLIPLINE_NCCL_MINUTES", "")
    if minutes and not minutes.isdecimal():
        raise UserError(f"CLIPLINE_NCCL_MINUTES={minutes} should be a whole number, such as 120.")
    return timedelta(minutes=int(minutes)) if minutes else GRADIENTS


def _leave() -> None:
    """Leaves the process group.

    It aborts first, because destroying an NCCL group waits for its collectives, which may be waiting for a lost rank.
    """
    if dist.group.WORLD:
        dist.group.WORLD.abort()
        dist.destroy_process_group()


def _has_kernels(device: torch.device) -> bool:
    """Selects the GPU, and returns whether a kernel runs on it.

    torch reports a GPU as available even if it was not built for that GPU.
    """
    try:
        torch.cuda.set_device(device)
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" in str(error):
            return False
        raise UserError(f"GPU {device.index} cannot be used ({str(error).splitlines()[0]}). {USE_THE_CPU}") from None
    return True


def _has_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and (torch.cuda.device_count() > 0 or any(Path("/dev").glob("nvidia[0-9]*")))
