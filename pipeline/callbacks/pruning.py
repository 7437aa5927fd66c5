"""The callback with which `hydra/sweeper=search` ends hopeless trials."""

import logging
import math
from contextlib import suppress
from typing import Any

import numpy as np

from pipeline.callbacks.base import Callback
from pipeline.common.files import write_bytes
from pipeline.errors import UserError
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.identity import flat_settings, is_repeat
from pipeline.training.loop import Loop

log = logging.getLogger(__name__)
FEWEST_RIVALS = 4


class Pruning(Callback):
    """Applies the median stopping rule (Golovin and others, 2017), once a third of the epochs are done.

    A run ends if its best score so far is worse than the median of the other trials' at that epoch, on the same repeat.
    It reads their logs, so trials on other machines need no database.
    """

    def start(self, loop: Loop) -> None:
        loop.ended_early |= "reason" in self.state

    def after_validation(self, loop: Loop, record: dict[str, Any]) -> None:
        epochs = loop.epoch + 1
        if not record or not loop.epochs / 3 <= epochs < loop.epochs:
            return
        if reason := loop.world.on_main_rank(lambda: _reason_to_prune(loop.run, epochs)):
            log.info(reason)
            self.state["reason"] = reason
            loop.ended_early = True

    def end(self, loop: Loop, failed: bool) -> None:
        if "reason" in self.state and loop.world.rank == 0:
            write_bytes(loop.run.pruned, f"{self.state['reason']}\n".encode())


def _reason_to_prune(run: Run, epochs: int) -> str | None:
    criterion = run.read_record()["criterion"]
    sign = -1 if criterion["is_error"] else 1

    def scores_of(trial: Run) -> list[float]:
        """Returns the first scores, the higher the better. One that is not a number is the worst."""
        scores = [line.get(criterion["metric"]) for line in read_lines(trial.metrics) if line["split"] == "val"]
        return [-math.inf if score is None else sign * score for score in scores[:epochs]]

    rivals = []
    for other in Run.all_under(run.folder.parent):
        with suppress(UserError, OSError):  # it is just starting
            is_rival = other.folder != run.folder and _repeat(other) == _repeat(run)
            if is_rival and len(scores := scores_of(other)) == epochs:
                rivals.append(scores[-1])
    own = max(scores_of(run))
    if len(rivals) < FEWEST_RIVALS or own >= (median := float(np.median(rivals))):
        return None
    return (
        f"Pruned after epoch {epochs}: its best {criterion['metric']} is {sign * own:.4g}, and the median of "
        f"{len(rivals)} other trials is {sign * median:.4g}."
    )


def _repeat(run: Run) -> dict[str, Any]:
    config = flat_settings(run.read_config())
    return {key: value for key, value in config.items() if is_repeat(key, config.get("study.over", ()))}
