"""`callbacks=[tensorboard]`."""

from typing import Any

from pipeline.callbacks.logger import Logger
from pipeline.training.loop import Loop


class TensorBoard(Logger):
    """Logs to `tensorboard/` in the run's folder. It needs the `tensorboard` extra."""

    package = "tensorboard"
    _writer: Any = None

    def open(self, loop: Loop) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(loop.run.folder / "tensorboard", purge_step=loop.step)

    def send(self, step: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(name, value, step)

    def close(self, loop: Loop, failed: bool) -> None:
        self._writer.close()
