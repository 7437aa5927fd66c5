"""Runs work in other processes and threads, so that it can neither hang the run nor outlive it."""

import ctypes
import gc
import multiprocessing
import os
import platform
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import psutil
from tqdm import tqdm

from pipeline.errors import UserError

T = TypeVar("T")
CHUNK = 16  # the most tasks that a process takes at a time
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)  # the last is submitit's


def follow_parent(ignored: Sequence[int] = STOP_SIGNALS) -> None:
    """Makes this child leave stop signals to its parent, and exit when the parent is gone, even by SIGKILL."""
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)
    if parent := multiprocessing.parent_process():

        def exit_with_parent() -> None:
            parent.join()
            os._exit(0)

        threading.Thread(target=exit_with_parent, daemon=True).start()


def keep_freed_memory(largest: int = 2**25) -> None:
    """Makes glibc keep freed memory for reuse, in pieces of up to `largest` bytes.

    Otherwise it returns the memory of frames and tensors to the system, and the next step pays for the page faults
    again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # their numbers in malloc.h
        for option, size in {trim_threshold: 2**28, top_pad: 2**26, mmap_threshold: largest}.items():
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def garbage_collector(*, on: bool) -> Iterator[None]:
    """Turns the garbage collector on or off within the block.

    Turn it off while building many long-lived objects, which Python would otherwise search for cycles again and again.
    """
    was_on = gc.isenabled()
    (gc.enable if on else gc.disable)()
    try:
        yield
    finally:
        (gc.enable if was_on else gc.disable)()


@dataclass(eq=False)
class Watchdog:
    """Runs a function in a thread, and gives up on it when one file takes too long.

    A read from a dead network mount cannot be interrupted. It can only be abandoned, so the thread is a daemon.
    """

    seconds: float
    setting: str  # the key that gives `seconds`, for the message
    cancelled: Callable[[], bool] = bool
    path: object = ""  # the file that is being read
    since: float = 0.0

    def reading(self, path: object) -> None:
        if self.cancelled():
            raise UserError("The loader was closed.")
        self.path = path
        self.since = time.monotonic()

    def raise_if_overdue(self) -> None:
        if 0 < self.seconds < time.monotonic() - self.since:
            raise UserError(
                f"{self.path}: reading took over {self.seconds:g} s. Check its storage, or raise {self.setting}."
            )

    def run(self, function: Callable[[], T]) -> T:
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(function())
            except BaseException as error:
                errors.append(error)

        self.reading(self.path)
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        while thread.is_alive():
            thread.join(0.1)
            if self.cancelled():
                thread.join(1)  # it stops by itself at its next file
                raise UserError("The loader was closed.")
            if thread.is_alive():
                self.raise_if_overdue()
        if errors:
            raise errors.pop()
        return results.pop()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


LookAhead = Callable[[Sequence[Any]], None]
_work: Callable[[Sequence[Any]], Iterator[Any]]  # sent to each process of a pool once, and not with every task


def _start(work: Callable[[Sequence[Any]], Iterator[Any]]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    follow_parent([signal.SIGINT])
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # a forked child would wait for its parent's OpenMP threads


def _call(tasks: Sequence[Any]) -> list[Any]:
    return list(_work(tasks))


def _map_with_prefetch(function: Callable[[Any], T], ahead: LookAhead | None, tasks: Sequence[Any]) -> Iterator[T]:
    for at, task in enumerate(tasks):
        if ahead:
            ahead(tasks[at : at + CHUNK])
        yield function(task)


def parallel_map(
    function: Callable[[Any], T], tasks: Sequence[Any], label: str, workers: int | None, ahead: LookAhead | None = None
) -> Iterator[T]:
    """Maps a function over the tasks in worker processes, and yields the results in order, with a progress bar.

    `workers=None` starts one process for each core. Before each task, `ahead` is called with that task and the next few
    that the same process will get, so that it can prefetch them.
    """
    work = partial(_map_with_prefetch, function, ahead)
    workers = min(core_count() if workers is None else workers, len(tasks))
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit != resource.RLIM_INFINITY:
        workers = min(workers, (limit - psutil.Process().num_fds() - 24) // 2)  # each takes two of our descriptors
    bar: dict[str, Any] = {"desc": label, "total": len(tasks), "unit": "file", "leave": False, "disable": None}
    if workers <= 1 or multiprocessing.current_process().daemon:
        yield from tqdm(work(tasks), delay=0.5, **bar)
        return
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, initializer=_start, initargs=(work,)) as pool:
        # Not `pool.map`: it cancels its futures on an error, which then makes killing the children raise.
        size = min(CHUNK, 1 + len(tasks) // (workers * (2 if ahead else 32)))
        children: set[multiprocessing.process.BaseProcess] = set()
        try:
            chunks = [pool.submit(_call, tasks[at : at + size]) for at in range(0, len(tasks), size)]
            children = set(multiprocessing.active_children()) - others
            yield from tqdm((result for chunk in chunks for result in chunk.result()), delay=0.5, **bar)
        except BrokenProcessPool:
            advice = "Run again to go on."
            if multiprocessing.get_start_method() != "fork":  # each process then imports the user's script
                advice += ' In a script, put its work under `if __name__ == "__main__":`.'
            raise UserError(f"{label}: a process was killed, often for lack of memory. {advice}") from None
        except BaseException:
            for child in children or set(multiprocessing.active_children()) - others:  # if not all could start
                child.kill()
            raise
