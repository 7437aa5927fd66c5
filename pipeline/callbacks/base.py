"""The base class of what `callbacks=[...]` selects: code that runs at fixed points of the loop, on every rank."""

from functools import cached_property
from typing import Any, ClassVar, get_args

from pipeline.errors import UserError
from pipeline.settings import Settings
from pipeline.training.loop import Loop, StepTiming


class Callback(Settings):
    """Adds behaviour to the training loop, on every rank. A subclass overrides the methods that it needs."""

    # When `after_step` runs. Set it in the class that defines that method. The default there is `wait`: the loop waits
    # for the step's metrics, and a GPU is idle meanwhile. With `at once`, the record may have only `split`, `step`,
    # `epoch` and `lr`. With `later`, the record is complete, but the loop may have made another step by then.
    step_timing: ClassVar[StepTiming] = "later"
    # Whether a run with `continue_from` takes over `state`. Leave it false for scores, and for anything kept by item.
    carries_over: ClassVar[bool] = False

    def after_step_timing(self) -> StepTiming:
        owner = next(kind for kind in type(self).__mro__ if "after_step" in vars(kind))
        timing = vars(owner).get("step_timing", "wait")
        if timing not in get_args(StepTiming):
            raise UserError(f'{owner.__name__}.step_timing is "{timing}". Write "wait", "at once" or "later".')
        return timing

    @cached_property
    def state(self) -> dict[str, Any]:
        """A dict of tensors and plain values. Checkpoints save rank 0's, and a resume restores it before `start`."""
        return {}

    def check(self, loop: Loop) -> None:
        """Raises a `UserError` if the callback cannot work with the job. It runs before anything is written."""

    def start(self, loop: Loop) -> None:
        """Runs before the first step of a new or a resumed run."""

    def after_step(self, loop: Loop, record: dict[str, Any]) -> None:
        """Runs after each step. `record` is the step's line of metrics.jsonl, or with `step_timing` a part of it."""

    def after_validation(self, loop: Loop, record: dict[str, Any]) -> None:
        """Runs at each epoch's end, before its checkpoint. `record` is empty if there is no validation split."""

    def end(self, loop: Loop, failed: bool) -> None:
        """Runs when the loop ends, even after an error or an interruption. `loop.finished` says if the run is over."""
