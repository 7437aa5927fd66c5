"""Runs a network on its device: `Runner` scores a batch, and `Learner` trains on one."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.models.network import Network, learning_norms
from pipeline.runs.migrations import REVISION, trained_on_padding
from pipeline.tasks.base import Task
from pipeline.training.optimizers.base import Optimizer
from pipeline.training.world import USE_THE_CPU, World


def checked_step(task: Task, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    """Calls the task's `step`, and checks that each value has one entry per clip.

    A mean over the batch is refused, because it would be divided by the number of clips a second time.
    """
    values = task.step(network, batch)
    for name, value in values.items():
        shape = tuple(value.shape) if isinstance(value, Tensor) else ()
        if shape[:1] != (len(batch),) or (name != "scores" and value.numel() != len(batch)):
            raise UserError(
                f'{type(task).__name__}.step gave "{name}" the shape {list(shape)}, and must give a value for each of '
                f'the {len(batch)} clips. Take no mean over the batch (use reduction="none"), only over other axes.'
            )
    return values


class Objective(nn.Module):
    """Wraps a task's `step` in one module, so that under DDP the task can call the network's parts freely."""

    def __init__(self, network: nn.Module, task: Task) -> None:
        super().__init__()
        self.network, self.task = network, task

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return checked_step(self.task, self.network, batch)


class Runner:
    """Runs a task on batches. It splits each batch into `accumulate` parts, and runs one part at a time."""

    def __init__(
        self, network: Network, task: Task, device: torch.device, *, autocast: bool | None = None, accumulate: int = 1
    ) -> None:
        self.task, self.device, self.accumulate = task, device, accumulate
        try:
            self.network = network.to(device)
        except torch.OutOfMemoryError:
            raise UserError(f"The GPU is out of memory, even for the model alone. {USE_THE_CPU}") from None
        if autocast is None:  # float16 would need a loss scaler, so older GPUs stay in float32
            autocast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.autocast = autocast
        self.copies = torch.cuda.Stream(device) if device.type == "cuda" else None

    def on_device(self, batch: Batch) -> Batch:
        """Copies the batch to the device. A GPU uses a separate stream, so the copy overlaps the previous step."""
        if self.copies is None:
            return batch.to(self.device)
        with torch.cuda.stream(self.copies):
            batch = batch.to(self.device)
        work = torch.cuda.current_stream(self.device)
        work.wait_stream(self.copies)
        for value in batch.fields.values():
            if isinstance(value, Tensor):
                value.record_stream(work)  # stops the next copy from reusing this memory too early
        return batch

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        try:
            self.network.load_state_dict(checkpoint["model"])
        except RuntimeError as error:
            raise UserError(f"The checkpoint does not fit: {str(error).splitlines()[1].strip()[:200]}") from None

    def precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """Returns the task's values for each clip, in evaluation mode."""
        return self.measure_later(batch)()

    @torch.no_grad()
    def measure_later(self, batch: Batch) -> Callable[[], dict[str, Tensor]]:
        """Queues the work of `measure` on the device. Returns a function that waits for the values."""
        self.network.eval()
        with self.precision():
            pieces = self.on_device(batch).split(self.accumulate)
            parts = [checked_step(self.task, self.network, piece) for piece in pieces]
        values = {name: torch.cat([part[name] for part in parts]).double() for name in (parts or [{}])[0]}
        copies = {name: value.to("cpu", non_blocking=True) for name, value in values.items()}
        copied = torch.cuda.current_stream(self.device).record_event() if self.copies else None

        def result() -> dict[str, Tensor]:
            if copied:
                copied.synchronize()
            return copies

        return result


class Learner:
    def __init__(self, runner: Runner, recipe: Optimizer, world: World, *, compile: bool = False) -> None:
        self.runner, self.network, self.recipe, self.world = runner, runner.network, recipe, world
        self.optimizer = recipe.build(recipe.groups(self.network))
        # An optimizer may give a group its own learning rate. The warm-up and the decay then scale that rate.
        self.rate_factors = [group["lr"] / recipe.lr if recipe.lr else 1 for group in self.optimizer.param_groups]
        network: Any = torch.compile(self.network) if compile else self.network
        objective = Objective(network, runner.task)
        self.parallel = DistributedDataParallel(objective) if world.is_distributed else None
        self.module = self.parallel or objective

    def learn(self, batch: Batch, *, global_clips: int, lr: float, seed: int, wait: bool = True) -> dict[str, Any]:
        """Takes one optimizer step, and returns the sums of the task's values over this rank's clips.

        The sums are floats. If `wait` is false, they are tensors that the device may still be computing.
        """
        # Seeding each step means that dropout and mixup have no state to save. We avoid `torch.manual_seed`, which
        # spends 6 ms on devices that are absent.
        torch.default_generator.manual_seed(seed)
        if self.runner.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)
        self.module.train()
        self.optimizer.zero_grad()
        batch = self.runner.on_device(batch)
        # DDP averages over ranks, but ranks may have different numbers of clips, so we weight the loss. A rank with no
        # clips must still take part, with a weight of 0.
        weight = self.world.size / global_clips if len(batch) else 0
        parts = batch.split(self.runner.accumulate) or [batch.blank()]
        sums: Counter[str] = Counter()
        losses = []
        for part in parts:
            with self.parallel.no_sync() if self.parallel and part is not parts[-1] else nullcontext():
                with self.runner.precision():
                    values = self.module(part)
                (values["loss"].sum() * weight).backward()
            losses.append(values["loss"].detach())
            sums.update({name: value.detach().sum() for name, value in values.items() if name != "scores"})
        self.clip_losses = torch.hstack(losses)[: len(batch)]  # for callbacks
        if self.recipe.max_grad_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.max_grad_norm)
        for group, factor in zip(self.optimizer.param_groups, self.rate_factors):
            group["lr"] = lr * factor
        self.optimizer.step()
        self.runner.task.after_step(self.network)
        return {name: float(value) if wait else value for name, value in sums.items()} if len(batch) else {}

    def share_buffers(self) -> None:
        """Gives every rank rank 0's batch-norm statistics, which are the ones that a checkpoint holds."""
        if self.parallel:
            for buffer in nn.ModuleList([self.network, self.runner.network]).buffers():
                torch.distributed.broadcast(buffer, 0)

    def state(self) -> dict[str, Any]:
        """Returns the state for a checkpoint.

        "model" is the network that is validated. If a callback has replaced it, "trained" is the one that is trained.
        """
        state: dict[str, Any] = {
            "model": self.runner.network.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
        }
        state["outputs"] = self.network.outputs
        state["trains_on_padding"] = self.network.trains_on_padding
        state["revision"] = REVISION
        return state if self.runner.network is self.network else state | {"trained": self.network.state_dict()}

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Restores the weights and the optimizer's moments. Settings such as the learning rate come from this job."""
        self.runner.restore({"model": checkpoint.get("trained", checkpoint["model"])})
        has_norms = bool(learning_norms(getattr(self.network.train(), "backbone", self.network)))
        self.network.trains_on_padding = trained_on_padding(checkpoint, has_norms)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": checkpoint["optimizer"]})
