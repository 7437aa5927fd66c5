"""Shows each line of `metrics.jsonl` as it is written: on a bar, in the log and, if asked, in TensorBoard."""

import logging
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from pipeline.errors import missing_extra

log = logging.getLogger(__name__)


def tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise missing_extra("tensorboard", "TensorBoard") from None
    return SummaryWriter


class Progress:
    def __init__(self, run: Path, step: int, steps: int, writer: Any, *, shown: bool) -> None:
        self.bar = tqdm(initial=step, total=steps, unit="step", leave=False, disable=None if shown else True)
        self.board = writer(run / "tensorboard", purge_step=step) if writer and shown else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.bar.close()
        if self.board:
            self.board.close()

    def show(self, record: dict[str, Any]) -> None:
        figures = {name: value for name, value in record.items() if isinstance(value, float)}
        if record["split"] == "train":
            self.bar.set_postfix({name: record[name] for name in ("epoch", "loss") if name in record}, refresh=False)
            self.bar.update()
        else:
            shown = "".join(f", {name} {value:.4g}" for name, value in figures.items() if name.startswith("val_"))
            log.info(f"Epoch {record['epoch']}: {record['val_clips']:,} validation clips{shown}")
        for name, value in figures.items() if self.board else ():
            step = record["step"] if record["split"] == "train" else record["steps"] - 1
            self.board.add_scalar(f"{record['split']}/{name.removeprefix('val_')}", value, step)  # type: ignore[union-attr]
