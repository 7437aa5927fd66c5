"""`callbacks=[mlflow]`."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from pipeline.callbacks.loggers import Logger
from pipeline.common.secrets import redacted
from pipeline.errors import UserError
from pipeline.runs.identity import flat_settings
from pipeline.settings import UserPath
from pipeline.training.loop import Loop

log = logging.getLogger(__name__)
SEND_EVERY = 5  # seconds
LAST_WAIT = 20  # seconds for the server at a run's end


class MLflow(Logger):
    """Logs to an MLflow server, or to a database in a local folder. It needs the `mlflow` extra."""

    package = "mlflow"

    experiment: str = "clipline"  # the MLflow experiment that the run belongs to
    # A folder for `mlflow.db`. Null takes the server in `MLFLOW_TRACKING_URI` if that is set, or else `mlruns`.
    dir: UserPath | None = None
    _client: Any = None
    _unsent_metrics: list[Any] = []
    _next_send: float = 0
    _thread: threading.Thread | None = None
    _failure: str = ""

    def open(self, loop: Loop) -> None:
        from mlflow import MlflowClient, MlflowException
        from mlflow.entities import Param

        uri = None if self.dir else os.environ.get("MLFLOW_TRACKING_URI")
        folder = os.path.abspath(self.dir or "mlruns")
        if not uri:
            os.makedirs(folder, exist_ok=True)
        try:
            self._client = client = MlflowClient(uri or f"sqlite:///{folder}/mlflow.db")
            if "run" in self.state:  # a requeued job must go on even while the server is down
                self._start_request(client.update_run, "RUNNING")
                return
            existing = client.get_experiment_by_name(self.experiment)
            artifacts = None if uri else folder
            experiment = existing.experiment_id if existing else client.create_experiment(self.experiment, artifacts)
            self.state["run"] = client.create_run(experiment, run_name=loop.run.folder.name).info.run_id
            settings = [Param(_name(key), str(value)[:500]) for key, value in flat_settings(loop.config).items()]
            client.log_batch(self.state["run"], params=settings)
        except MlflowException as error:
            reason = redacted(error.message)[:300]
            raise UserError(f"MLflow: {reason}\nCheck its address, or leave the callback out.") from None

    def send(self, step: int, figures: dict[str, float]) -> None:
        from mlflow.entities import Metric

        self._unsent_metrics += [
            Metric(_name(name), value, int(time.time() * 1000), step) for name, value in figures.items()
        ]
        if time.monotonic() >= self._next_send and self._wait(0):
            self._start_request(self._client.log_batch, self._unsent_metrics)
            self._unsent_metrics = []
            self._next_send = time.monotonic() + SEND_EVERY

    def close(self, loop: Loop, failed: bool) -> None:
        ending = "FINISHED" if loop.finished else "KILLED"
        status = "FAILED" if failed else ending
        deadline = time.monotonic() + LAST_WAIT
        for request, argument in [
            (self._client.log_batch, self._unsent_metrics),
            (self._client.set_terminated, status),
        ]:
            if self._wait(deadline - time.monotonic()):
                self._start_request(request, argument)
        if not self._wait(deadline - time.monotonic()):
            log.warning("MLflow does not answer, so it may lack the run's end and some figures. See metrics.jsonl.")

    def _start_request(self, request: Callable[[str, Any], None], argument: Any) -> None:
        """Starts a request about the run in a thread, because the client retries a silent server for many minutes."""

        def work() -> None:
            try:
                request(self.state["run"], argument)
            except Exception as error:  # a server's trouble must not end the training
                # Logging here could hold a lock just as a worker is forked, and the worker would inherit it.
                self._failure = redacted(str(error))

        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()

    def _wait(self, seconds: float) -> bool:
        """Waits up to `seconds` for the last request, and returns whether it has ended. Warns if it failed."""
        if self._thread:
            self._thread.join(seconds)
            if self._thread.is_alive():
                return False
        if self._failure:
            log.warning(f"MLflow missed some of this run, whose figures are in metrics.jsonl: {self._failure[:300]}")
            self._failure = ""
        return True


def _name(text: str) -> str:
    return re.sub(r"[^\w./ -]", "_", text)
