"""Formats metrics for people, each beside its baseline if the task gave one."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Score(NamedTuple):
    name: str
    value: Any
    baseline: float | None

    def __str__(self) -> str:
        text = f"{self.name} {self.value:.4g}" if isinstance(self.value, float) else f"{self.name} {self.value}"
        return text if self.baseline is None else f"{text} (baseline {self.baseline:.4g})"


def baseline_name(name: str) -> str:
    """Names a metric's baseline: "top1" has "baseline_top1", and "val_top1/wild" "val_baseline_top1/wild"."""
    return f"val_baseline_{name.removeprefix('val_')}" if name.startswith("val_") else f"baseline_{name}"


def shown_scores(figures: Mapping[str, Any], class_count: int = 0) -> list[Score]:
    """Pairs each metric with its baseline. With five classes or fewer, top-5 is always 1, so it is left out."""
    hidden = set(map(baseline_name, figures))
    if 0 < class_count <= 5:
        hidden |= {name for name in figures if name.partition("/")[0].endswith("top5")}
    return [Score(name, figures[name], figures.get(baseline_name(name))) for name in figures if name not in hidden]
