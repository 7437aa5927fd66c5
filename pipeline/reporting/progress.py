"""Shows each line of `metrics.jsonl` as it is written: a step on a bar, and a validation in the log."""

import logging
from typing import Any, Self

from tqdm import tqdm

from pipeline.reporting.scores import shown_scores

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, step: int, steps: int, *, shown: bool, class_count: int = 0) -> None:
        self.class_count = class_count
        self.bar = tqdm(initial=step, total=steps, unit="step", leave=False, disable=None if shown else True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.bar.close()

    def show(self, record: dict[str, Any]) -> None:
        if record["split"] == "train":
            self.bar.set_postfix({name: record[name] for name in ("epoch", "loss") if name in record}, refresh=False)
            self.bar.update()
        else:
            figures = {name: value for name, value in record.items() if isinstance(value, float)}
            scores = shown_scores(figures, self.class_count)
            shown = "".join(f", {score}" for score in scores if score.name.startswith("val_"))
            log.info(f"Epoch {record['epoch']}: {record['val_clips']:,} validation clips{shown}")
