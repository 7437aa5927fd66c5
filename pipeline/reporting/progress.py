"""Shows each line of `metrics.jsonl` as it is written: a step on a bar, and a validation in the log."""

import logging
from typing import Any, Self

from tqdm import tqdm

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, step: int, steps: int, *, shown: bool) -> None:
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
            shown = "".join(f", {name} {value:.4g}" for name, value in figures.items() if name.startswith("val_"))
            log.info(f"Epoch {record['epoch']}: {record['val_clips']:,} validation clips{shown}")
