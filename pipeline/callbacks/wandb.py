"""`callbacks=[wandb]`."""

from typing import Any, Literal

from pipeline.callbacks.logger import Logger
from pipeline.errors import UserError
from pipeline.training.loop import Loop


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
