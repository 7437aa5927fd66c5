"""The base class of the loggers. They run on rank 0 only, and send the metrics of each step and validation."""

from importlib.util import find_spec
from typing import Any, ClassVar

from pipeline.callbacks.base import Callback
from pipeline.errors import missing_extra
from pipeline.training.loop import Loop


class Logger(Callback):
    package: ClassVar[str]  # the package to import, which is also the name of its extra
    step_timing = "later"

    def open(self, loop: Loop) -> None:
        raise NotImplementedError

    def send(self, step: int, figures: dict[str, float]) -> None:
        """Sends one step's metrics, which have names such as "train/loss" and "val/top1"."""
        raise NotImplementedError

    def close(self, loop: Loop, failed: bool) -> None:
        raise NotImplementedError

    def check(self, loop: Loop) -> None:
        if not find_spec(self.package):
            raise missing_extra(self.package, self.package)

    def start(self, loop: Loop) -> None:
        loop.world.on_main_rank(lambda: self.open(loop))

    def after_step(self, loop: Loop, record: dict[str, Any]) -> None:
        if record and loop.world.rank == 0:
            figures = {name.removeprefix("val_"): value for name, value in record.items() if isinstance(value, float)}
            step = record.get("step", loop.step - 1)
            self.send(step, {f"{record['split']}/{name}": value for name, value in figures.items()})

    def after_validation(self, loop: Loop, record: dict[str, Any]) -> None:
        self.after_step(loop, record)

    def end(self, loop: Loop, failed: bool) -> None:
        if loop.world.rank == 0:
            self.close(loop, failed)
