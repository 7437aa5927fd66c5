"""Turns a stop signal into a request, which the loop acts on between two steps."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn, Self

from pipeline.common.processes import STOP_SIGNALS
from pipeline.errors import UserError
from pipeline.training.world import World


def strongest(numbers: Iterable[int]) -> int:
    """Returns the signal with the highest priority, where 0 is no signal.

    Slurm sends SIGUSR2 and then SIGTERM. SIGUSR2 must win, because it is the one that asks for a requeue.
    """
    return max(numbers, key=[0, *STOP_SIGNALS].index)


class StopRequest:
    """Catches stop signals within its block. `number` is the signal, or 0. A second Ctrl-C interrupts at once."""

    def __enter__(self) -> Self:
        self.shared = multiprocessing.RawValue("i", 0)  # workers watch it, and give up work that can wait
        self.launcher = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None
        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        self.handlers: dict[int, Any] = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    @property
    def number(self) -> int:
        # torchrun does not pass SIGUSR1 and SIGUSR2 on. It dies of them, and leaves its ranks behind.
        orphaned = self.launcher not in (None, os.getppid())
        return self.shared.value or (int(signal.SIGTERM) if orphaned else 0)

    def agree(self, world: World) -> int:
        """Returns the strongest signal that any rank has received, or 0. Every rank gets the same answer."""
        number = strongest(world.gather(self.number))
        self.shared.value = strongest([self.shared.value, number])
        return number

    def _note(self, number: int, frame: object) -> None:
        if number == self.shared.value == signal.SIGINT:
            raise KeyboardInterrupt
        self.shared.value = strongest([self.shared.value, number])

    def pass_on(self, world: World) -> NoReturn:
        """Exits as the signal asked.

        It first calls the signal's earlier handler, with which submitit requeues a job.
        """
        handler = self.handlers.get(self.number)
        if callable(handler):
            handler(self.number, None)
            with suppress(UserError):  # Slurm may end all tasks with the first that exits, so wait for rank 0
                world.gather(None)
        raise SystemExit(128 + self.number)
