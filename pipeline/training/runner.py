"""Runs a network on its device, to score a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.common.trees import mapped, updated
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.tasks.base import Task
from pipeline.training.methods.base import Method, Objective, Values
from pipeline.training.methods.memory import Memory
from pipeline.training.parallel.base import Spread
from pipeline.training.world import World

NOT_LOGGED = ("scores", "memory", "blended")  # these may have more than one number for each clip


def checked(objective: Objective, batch: Batch, owner: str) -> Values:
    """Calls the objective, and checks that each value has one entry per clip. Only "loss" keeps its gradient.

    A mean over the batch is refused, because it would be divided by the number of clips a second time.
    """
    values = objective(batch)
    for name, value in values.items():
        shape = tuple(value.shape) if isinstance(value, Tensor) else ()
        if shape[:1] != (len(batch),) or (name not in NOT_LOGGED and value.numel() != len(batch)):
            raise UserError(
                f'{owner} gave "{name}" the shape {list(shape)}, and must give a value for each of '
                f'the {len(batch)} clips. Take no mean over the batch (use reduction="none"), only over other axes.'
            )
    return {name: value if name == "loss" else value.detach() for name, value in values.items()}


def joined(parts: list[Values]) -> Values:
    return {name: torch.cat([part[name].detach() for part in parts]) for name in (parts or [{}])[0]}


class Runner:
    """Runs a task on batches. It splits each batch into `accumulate` parts, and runs one part at a time.

    In training, `spread` has the network on its device already, among the method's other networks.
    """

    def __init__(
        self,
        network: Any,
        task: Task,
        device: torch.device,
        *,
        autocast: bool | None = None,
        accumulate: int = 1,
        method: Method | None = None,
        spread: Spread | None = None,
    ) -> None:
        self.network, self.task, self.device, self.accumulate = network, task, device, accumulate
        self.method = method or Method()
        self.spread = spread or Spread({"network": network}, World(), device)
        self.owner = f"{type(task).__name__}.step" if type(self.method) is Method else type(self.method).__name__
        self.memory = self.new_memory()
        if autocast is None:  # float16 would need a loss scaler, so older GPUs stay in float32
            autocast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.autocast = autocast
        self.copies = torch.cuda.Stream(device) if device.type == "cuda" else None

    def new_memory(self) -> Memory | None:
        initial = self.method.initial_memory(self.network)
        if initial is not None and (not isinstance(initial, Tensor) or initial.requires_grad):
            raise UserError(
                f"{self.owner}.initial_memory must return one tensor that does not learn. Stack an LSTM's two. "
                'To learn a first memory, put it in place in `forward`, where batch["is_first"] is true.'
            )
        return None if initial is None else Memory(initial.to(self.device))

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

    def parts(self, batch: Batch, memory: Memory | None, *, training: bool) -> tuple[list[Batch], int]:
        """Returns the batch's parts on the device, and how many are real.

        Fillers follow those, where this rank must keep pace with others.
        """
        batch = memory.added_to(batch) if memory else batch
        parts = self.on_device(batch).split(self.accumulate)
        fillers = self.spread.fillers(batch, len(parts), training=training)
        return [*parts, *map(self.on_device, fillers)], len(parts)

    def load(self, network: nn.Module, stored: dict[str, Any]) -> None:
        """Loads stored weights into a network."""
        live = network.state_dict()
        state = updated(stored, {name: self.spread.restored(value, live.get(name)) for name, value in stored.items()})
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise UserError(f"The checkpoint does not fit: {str(error).splitlines()[1].strip()[:200]}") from None

    def restore_state(self, state: dict[Any, Any], stored: dict[Any, Any]) -> None:
        """Updates a dict from a checkpoint's, with its tensors on the device."""

        def on_device(leaf: Any) -> Any:
            value = self.spread.restored(leaf)
            return value.to(self.device) if isinstance(value, Tensor) else value

        state.update(mapped(on_device, stored))

    def precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast)

    def measure(self, batch: Batch) -> Values:
        """Returns the task's values for each clip, in evaluation mode."""
        return self.measure_later(batch)()

    @torch.no_grad()
    def measure_later(self, batch: Batch) -> Callable[[], Values]:
        """Queues the work of `measure` on the device. Returns a function that waits for the values."""
        self.network.eval()
        objective = partial(self.method.forward, self.task, self.network)
        parts, real = self.parts(batch, self.memory, training=False)
        with self.precision():
            works = [partial(checked, objective, part, self.owner) for part in parts]
            values = joined([self.spread.evaluate(work, irregular=self.task.generates) for work in works][:real])
        if self.memory:
            self.memory.keep(batch, values.pop("memory", None))
        copies = {name: value.double().to("cpu", non_blocking=True) for name, value in values.items()}
        copied = torch.cuda.current_stream(self.device).record_event() if self.copies else None

        def result() -> Values:
            if copied:
                copied.synchronize()
            return copies

        return result
