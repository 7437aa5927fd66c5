"""Turns a stop signal into a request, which the loop honours between two steps."""

import signal
import threading
from typing import Any, NoReturn, Self

from pipeline.processes import STOP_SIGNALS


class StopRequest:
    """`number` is the signal that came, or 0. A second Ctrl-C interrupts at once."""

    def __enter__(self) -> Self:
        self.number = 0
        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        self.handlers: dict[int, Any] = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number

    def pass_on(self) -> NoReturn:
        """Ends the process as the signal asked. Any earlier handler gets its turn: submitit's requeues the job."""
        if callable(handler := self.handlers.get(self.number)):
            handler(self.number, None)
        raise SystemExit(128 + self.number)
