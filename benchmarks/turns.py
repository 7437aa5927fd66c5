"""Times several loaders at the same moment, each as if it had the machine to itself.

A shared machine's speed drifts by tens of percent within seconds, which hides a gain of 5% from timings that follow one
another. So each loader runs in a process group of its own, and all groups but one are stopped. They take short turns,
and a loader's clock runs only during its own. That suits work for the CPU: a disk would go on between turns.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from statistics import median
from typing import Any, NamedTuple

import psutil
import torch

TURNS = 50  # of each loader in a round
LEAST_TURN = 0.1  # seconds, beside which stopping and waking cost nothing
# Yields once when it has warmed up, and from then on the number of samples in each whole stretch, such as a pass.
# It may be stopped for minutes, so it must have no timeout.
Work = Callable[[], Generator[int, None, None]]


class Timing(NamedTuple):
    samples: int
    seconds: float
    cpu_seconds: float
    workers_mb: float


def side_by_side(works: dict[str, Work], rounds: int, seconds: float) -> dict[str, list[Timing]]:
    """In a round, each work goes on for `seconds`, and then to the end of its stretch."""
    with ExitStack() as stack:
        runners = {name: stack.enter_context(closing(Runner(work, seconds))) for name, work in works.items()}
        for _ in range(rounds):
            running = [runner.round() for runner in runners.values()]
            while running:
                running = [turns for turns in running if next(turns, False)]
        return {name: runner.timings for name, runner in runners.items()}


def speed(timings: list[Timing]) -> float:
    return median(each.samples / each.seconds for each in timings)


def compared(timings: list[Timing], others: list[Timing]) -> dict[str, Any]:
    """The median and the range of the rounds' ratios."""
    ratios = [speed([one]) / speed([other]) for one, other in zip(timings, others)]
    return {"ratio": median(ratios), "range": f"{min(ratios):.2f} to {max(ratios):.2f}"} if ratios else {}


def cpu_ms(timings: list[Timing]) -> float:
    return median(1000 * each.cpu_seconds / each.samples for each in timings)


def costs(timings: list[Timing]) -> dict[str, Any]:
    return {"CPU ms a clip": cpu_ms(timings), "workers' MB": round(max(each.workers_mb for each in timings))}


class Runner:
    """A work in its process group, which is stopped except during its turns."""

    def __init__(self, work: Work, seconds: float) -> None:
        self.seconds = seconds
        self.timings: list[Timing] = []
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=_serve, args=(work, theirs))
        self.process.start()
        theirs.close()
        self.leader = psutil.Process(self.process.pid)
        self.pipe.recv()
        os.killpg(self.leader.pid, signal.SIGSTOP)

    def round(self) -> Generator[bool, None, None]:
        """Yields between turns. After the first round, a slow work gets longer ones, so that all end together."""
        turn = max(LEAST_TURN, (self.timings[-1].seconds if self.timings else self.seconds) / TURNS)
        samples, clock, cpu, done = 0, 0.0, self._cpu_seconds(), False
        self.pipe.send(True)
        while not done:
            yield True
            began = time.perf_counter()
            os.killpg(self.leader.pid, signal.SIGCONT)
            while not done and (left := began + turn - time.perf_counter()) > 0 and self.pipe.poll(left):
                samples += self.pipe.recv()
                done = clock + time.perf_counter() - began >= self.seconds
                if not done:
                    self.pipe.send(True)
            os.killpg(self.leader.pid, signal.SIGSTOP)
            clock += time.perf_counter() - began
        memory = sum(worker.memory_full_info().uss for worker in self.leader.children(recursive=True))
        self.timings.append(Timing(samples, clock, self._cpu_seconds() - cpu, memory / 1e6))

    def close(self) -> None:
        if self.process.is_alive():
            self.pipe.send(False)
            os.killpg(self.leader.pid, signal.SIGCONT)
        self.process.join()

    def _cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:4]) for each in [self.leader, *self.leader.children(recursive=True)])


def _serve(work: Work, pipe: Connection) -> None:
    os.setpgid(0, 0)
    torch.set_num_threads(1)  # torch's threads do not survive a fork
    with closing(work()) as stretches:
        for samples in stretches:
            pipe.send(samples)
            if not pipe.recv():
                return
