"""Ranks validations, either by the task's own measure or by a metric that the user names."""

import math
from collections.abc import Mapping
from typing import Literal, Self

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

    def sort_key(self, task: Task, metrics: Mapping[str, float]) -> list[float] | None:
        """Returns a sort key, the higher the better, or None for a validation that has diverged or has no loss."""
        if not math.isfinite(metrics.get("loss", math.nan)):
            return None
        if self.metric is None:
            return task.merit(metrics)
        name = self.metric.removeprefix("val_")
        if name.startswith("baseline_"):
            other = f"val_{name.removeprefix('baseline_')}"
            raise UserError(f"{self.metric} does not depend on the model. Use {other}, and add resume=auto.")
        if name not in metrics:
            known = ", ".join(f"val_{metric}" for metric, value in metrics.items() if isinstance(value, float))
            raise UserError(
                f"The validation has no metric {self.metric}, only {known}. Correct it, and add resume=auto."
            )
        lowest = self.mode == "min" if self.mode else name.partition("/")[0].endswith(task.errors)
        score = -metrics[name] if lowest else metrics[name]
        return [score, -metrics["loss"]] if math.isfinite(score) else None
