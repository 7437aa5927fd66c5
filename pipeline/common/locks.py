"""Locks that hold between threads as well as between processes, and that a fork or a kill never leaves locked."""

import fcntl
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_holders: dict[tuple[int, int], object] = {}  # the descriptors and bytes that this process's threads have locked
_thread_locks: weakref.WeakSet["ThreadLock"] = weakref.WeakSet()


class ThreadLock:
    """A re-entrant lock between the threads of one process. A forked or unpickled copy is a new, open lock."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _thread_locks.add(self)

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, *error: object) -> None:
        self.lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadLock, ()


@contextmanager
def locked(
    descriptor: int, byte: int = 0, seconds: float | None = None, waiting: Callable[[], object] = bool
) -> Iterator[None]:
    """Locks one byte of a file. Raises OSError if it is still locked after `seconds`.

    The system frees the lock when its holder dies. It also does so when the process closes any descriptor of the file,
    so all threads must use the same one.
    """
    deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
    while not _try_to_lock(descriptor, byte, wait=seconds is None):
        if time.monotonic() >= deadline:
            raise BlockingIOError
        waiting()
        time.sleep(0.001)
    try:
        yield
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)
        del _holders[descriptor, byte]


def _try_to_lock(descriptor: int, byte: int, *, wait: bool) -> bool:
    claim = object()
    if _holders.setdefault((descriptor, byte), claim) is not claim:
        return False
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, byte)
    except BaseException as error:
        del _holders[descriptor, byte]
        if isinstance(error, BlockingIOError | PermissionError):
            return False
        raise
    return True


def _after_fork() -> None:
    _holders.clear()
    for lock in _thread_locks:
        lock.lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
