"""Ranks validations, either by the task's own measure or by a metric that the user names."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pipeline.errors import UserError
from pipeline.settings import Settings
from pipeline.tasks.base import Task


class Monitor(Settings):
    metric: str | None = None  # the metric to watch, such as `val_macro_f1`, or null for what picks `best.pt`
    # Which way is better. Null takes the lowest of a loss or an error, and the highest of anything else.
    mode: Literal["min", "max"] | None = None

    @property
    def key(self) -> str | None:
        """Identifies the metric and mode. Two sort keys can be compared only if this was the same for both."""
        return self.metric and f"{self.metric.removeprefix('val_')} {self.mode}"

    def for_task(self, task: Task) -> Self:
        """Returns the monitor to use with this task.

        A `mode` without a metric chooses the metric: "min" takes the loss, and "max" takes the task's goal, as the
        default does.
        """
        if self.metric or self.mode in (None, "max" if task.goal else "min"):
            return self
        if self.mode == "max":
            raise UserError("The mode max needs a metric with this task, such as best_metric=val_spearman.")
        return self.model_copy(update={"metric": "val_loss"})

    def criterion(self, task: Task) -> dict[str, Any]:
        """Returns the name of the metric by which runs are compared, and whether a lower one is better.

        The loss is the last resort, because two settings may have different losses.
        """
        name = (self.metric or task.goal or (*task.headline, "loss")[0]).removeprefix("val_")
        is_error = self.mode == "min" if self.metric and self.mode else name.partition("/")[0].endswith(task.errors)
        return {"metric": f"val_{name}", "is_error": is_error}

    def sort_key(self, task: Task, metrics: Mapping[str, float]) -> list[float] | None:
        """Returns a sort key, the higher the better, or None for a validation that has diverged or has no loss."""
        if not math.isfinite(metrics.get("loss", math.nan)):
            return None
        if self.metric is None:
            return _goal_sort_key(task, metrics)
        name = self.metric.removeprefix("val_")
        if name.startswith("baseline_"):
            other = f"val_{name.removeprefix('baseline_')}"
            raise UserError(f"{self.metric} does not depend on the model. Use {other}, and add resume=auto.")
        if name not in metrics:
            known = ", ".join(f"val_{metric}" for metric, value in metrics.items() if isinstance(value, float))
            raise UserError(
                f"The validation has no metric {self.metric}, only {known}. Correct it, and add resume=auto."
            )
        score = -metrics[name] if self.criterion(task)["is_error"] else metrics[name]
        return [score, -metrics["loss"]] if math.isfinite(score) else None


def _goal_sort_key(task: Task, metrics: Mapping[str, float]) -> list[float]:
    """Orders validations by the task's goal, and then by their loss. The highest is the best."""
    goal = task.goal or ""
    # Ours are spelt right, and are absent only where they mean nothing, as in a validation without any event.
    is_ours = next(base for base in type(task).__mro__ if "goal" in vars(base)).__module__.startswith("pipeline.")
    if goal and goal not in metrics and not is_ours:
        known = ", ".join(name for name, value in metrics.items() if isinstance(value, float))
        raise UserError(
            f'The goal of {type(task).__name__} is "{goal}", and its validation has only {known}. '
            "Correct it, and add resume=auto."
        )
    sign = -1 if goal.endswith(task.errors) else 1
    return [sign * metrics.get(goal, 0), -metrics["loss"]]
