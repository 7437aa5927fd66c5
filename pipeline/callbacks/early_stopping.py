"""`callbacks=[early_stopping]`."""

import logging
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from pipeline.callbacks.base import Callback
from pipeline.errors import UserError
from pipeline.training.loop import Loop
from pipeline.training.monitor import Monitor

log = logging.getLogger(__name__)


class EarlyStopping(Callback, Monitor):
    """Ends the run, with its summary and report, when validation has stopped improving."""

    patience: PositiveInt = 3  # the run ends after this many validations without a gain. Resume with more to go on.
    min_delta: NonNegativeFloat = 0  # a gain counts only if it is larger than this
    _monitor: Monitor = Monitor()

    def check(self, loop: Loop) -> None:
        if "val" not in loop.builders or not loop.learner:
            raise UserError("callbacks=[early_stopping] needs a model and a validation split. See data.val_fraction.")

    def start(self, loop: Loop) -> None:
        assert loop.learner
        monitor = Monitor(metric=self.metric or loop.monitor.metric, mode=self.mode)
        self._monitor = monitor.for_task(loop.learner.runner.task) if self.metric or self.mode else loop.monitor
        if self.state.get("by", "") != self._monitor.key:
            self.state.update(by=self._monitor.key, best=None, waited=0)
        self._end_if_out_of_patience(loop)  # a run that ended early stays ended, unless the patience has grown

    def after_validation(self, loop: Loop, record: dict[str, Any]) -> None:
        sort_key = loop.sort_key(record, self._monitor)
        best = self.state["best"]
        if sort_key is not None and (best is None or self._beats(sort_key, best)):
            self.state.update(best=sort_key, waited=0)
        else:
            self.state["waited"] += 1
        self._end_if_out_of_patience(loop)

    def _beats(self, sort_key: list[float], best: list[float]) -> bool:
        """Returns whether a sort key beats the best by more than `min_delta`.

        A sort key holds a metric, and then the negated loss to break ties. A task that is judged by its loss alone has
        0 as the metric.
        """
        place = 1 if sort_key[0] == best[0] == 0 and len(sort_key) > 1 else 0
        return sort_key[place] > best[place] + self.min_delta

    def _end_if_out_of_patience(self, loop: Loop) -> None:
        if self.state["waited"] >= self.patience:
            loop.ended_early = True
            log.info(f"Ending early: the validation has not improved for {self.state['waited']} epochs.")
