"""The base of the callbacks that log a run elsewhere, with `callbacks=[tensorboard]` and `[wandb]`."""

from importlib.util import find_spec
from typing import Any, ClassVar, Literal

from pipeline.callbacks.base import Callback
from pipeline.errors import UserError, missing_extra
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


class WandB(Logger):
    """Logs to Weights & Biases, which finds its key and team in its usual places. It needs the `wandb` extra."""

    package = "wandb"

    project: str = "clipline"  # the project that the run belongs to
    mode: Literal["online", "offline", "disabled"] | None = None  # where the metrics go. Null follows `WANDB_MODE`.
    _run: Any = None

    def open(self, loop: Loop) -> None:
        import wandb

        again: dict[str, Any] = {"id": self.state["run"], "resume": "allow"} if "run" in self.state else {}
        try:
            folder = loop.run.folder
            self._run = wandb.init(
                project=self.project, name=folder.name, dir=folder, config=loop.config, mode=self.mode, **again
            )
        except wandb.Error as error:
            raise UserError(
                f"Weights & Biases: {error}\nRun `wandb login`, or set callbacks.wandb.mode=offline."
            ) from None
        self.state["run"] = self._run.id
        # W&B's own step can never go back, but ours does after a kill. So ours is logged as a metric.
        self._run.define_metric("*", step_metric="step")

    def send(self, step: int, figures: dict[str, float]) -> None:
        self._run.log({"step": step, **figures})

    def close(self, loop: Loop, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
