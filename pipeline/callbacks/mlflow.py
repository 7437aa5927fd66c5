"""Logs to MLflow: to the server in MLFLOW_TRACKING_URI, or else to a database in a local folder."""

import logging
import os
import re
import time
from typing import Any

from pipeline.callbacks.logger import Logger
from pipeline.errors import UserError
from pipeline.settings import UserPath
from pipeline.training.loop import Loop

log = logging.getLogger(__name__)
SEND_EVERY = 5  # seconds


class MLflow(Logger):
    package = "mlflow"

    experiment: str = "clipline"
    dir: UserPath | None = None  # None: MLFLOW_TRACKING_URI if that is set, or else mlruns
    _client: Any = None
    _waiting: list[Any] = []
    _due: float = 0

    def open(self, loop: Loop) -> None:
        from mlflow import MlflowClient, MlflowException
        from mlflow.entities import Param

        uri = None if self.dir else os.environ.get("MLFLOW_TRACKING_URI")
        folder = os.path.abspath(self.dir or "mlruns")
        if not uri:
            os.makedirs(folder, exist_ok=True)
        try:
            self._client = client = MlflowClient(uri or f"sqlite:///{folder}/mlflow.db")
            if "run" in self.state:
                client.update_run(self.state["run"], "RUNNING")
                return
            found = client.get_experiment_by_name(self.experiment)
            experiment = (
                found.experiment_id if found else client.create_experiment(self.experiment, None if uri else folder)
            )
            self.state["run"] = client.create_run(experiment, run_name=loop.run.folder.name).info.run_id
            settings = [Param(_name(key), str(value)[:500]) for key, value in _flat(loop.config).items()]
            client.log_batch(self.state["run"], params=settings)
        except MlflowException as error:
            raise UserError(f"MLflow: {error.message[:300]}\nCheck its address, or leave the callback out.") from None

    def send(self, step: int, figures: dict[str, float]) -> None:
        from mlflow.entities import Metric

        self._waiting += [Metric(_name(name), value, int(time.time() * 1000), step) for name, value in figures.items()]
        if time.monotonic() >= self._due:
            self._flush()

    def _flush(self) -> None:
        from mlflow import MlflowException

        try:
            self._client.log_batch(self.state["run"], self._waiting)
        except MlflowException as error:  # a server's trouble must not end the training
            log.warning(f"MLflow did not take {len(self._waiting)} figures, which are in metrics.jsonl: {error}")
        self._waiting, self._due = [], time.monotonic() + SEND_EVERY

    def close(self, loop: Loop, failed: bool) -> None:
        self._flush()
        self._client.set_terminated(
            self.state["run"], "FAILED" if failed else "FINISHED" if loop.finished else "KILLED"
        )


def _name(text: str) -> str:
    return re.sub(r"[^\w./ -]", "_", text)


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"clip.frames": 8, ...}"""
    keys: dict[str, Any] = {}
    for key, value in config.items():
        keys |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return keys
