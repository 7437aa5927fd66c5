"""Says why a step's loss was not finite: the values of some clips, or the weights."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.training.runner import Runner

HUGE = 1e18  # its square overflows float32
NAMED = 5


class LossNotFinite(UserError):
    def __init__(self, loss: float, step: int, clips: list[str]) -> None:
        super().__init__(f"The loss is {loss} at step {step}.")
        self.step = step
        self.clips = clips  # the names of those whose own loss was not finite


def clip_name(path: str, frames: list[int]) -> str:
    return f"{printable(path)} (frames {frames[0]} to {frames[-1]})"


def explain(error: LossNotFinite, builder: BatchBuilder, sound_runner: Callable[[], Runner]) -> str:
    """Builds the step again, and the one before, whose gradient may have spoilt the weights.

    `sound_runner` gives the network with new weights. It shows whether a NaN does harm, or stands for a missing value.
    """
    for step in range(error.step, max(error.step - 2, -1), -1):
        if faults := list(_faults(builder[step], sound_runner)):
            fix = "Mend those items, or leave them out."
            return f"{error} The values of step {step} are at fault:\n{_some(faults)}\n{fix}"
    count = builder.schedule.batch_length(error.step)
    which = f"It is so for {len(error.clips)} of its {count} clips:\n{_some(error.clips)}\n" if error.clips else ""
    if error.step == 0:
        return f"{error} {which}Their values are sound, so the initial weights or the model's code are at fault."
    fix = "Lower optimizer.lr, or set optimizer.max_grad_norm."
    return f"{error} {which}Their values are sound, so the weights are at fault. {fix}"


def _faults(batch: Batch, sound_runner: Callable[[], Runner]) -> Iterator[str]:
    numbers = {name: value for name, value in batch.fields.items() if isinstance(value, Tensor)}
    numbers = {name: value for name, value in numbers.items() if value.is_floating_point()}
    for row, clip in enumerate(batch.receipt.clips):
        name = clip_name(clip["path"], clip["frames"])
        huge = [field for field, value in numbers.items() if (value[row].abs() > HUGE).any()]
        missing = [field for field, value in numbers.items() if value[row].isnan().any()]
        if huge:
            yield f'{name} has {numbers[huge[0]][row].abs().nan_to_num(0, torch.inf).max():.3g} in "{huge[0]}"'
        elif missing and _does_harm(batch.rows(row, row + 1), sound_runner()):
            yield f"{name} has NaN in " + " and ".join(f'"{field}"' for field in missing)


def _does_harm(clip: Batch, runner: Runner) -> bool:
    runner.network.eval().zero_grad()
    (part,), _ = runner.parts(clip, runner.memory, training=False)
    loss = runner.method.forward(runner.task, runner.network, part)["loss"].sum()
    if loss.requires_grad:
        loss.backward()
    gradients = [weight.grad for weight in runner.network.parameters() if weight.grad is not None]
    return not all(value.isfinite().all() for value in [loss, *gradients])


def _some(lines: list[str]) -> str:
    more = [f"and {len(lines) - NAMED:,} more"] if len(lines) > NAMED else []
    return "\n".join(f"  {line}" for line in [*lines[:NAMED], *more])
