"""Prefetches pieces of files from slow stores in threads, and caches the most recently used pieces.

Each process has its own `PieceCache` and its own threads. A forked child never uses its parent's cache, because the
threads that fill it do not survive the fork.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from pipeline.storage.base import Store, Want

T = TypeVar("T")
WHOLE = 8 * 2**20  # bytes; a file up to this size is one piece
BLOCK = 2 * 2**20  # bytes in each piece of a larger file
THREADS = 16


class Fetching(Store):
    """A store that serves reads from cached pieces of files. A subclass implements `fetch`."""

    def piece_size(self, key: str, size: int) -> int:
        return size if size <= WHOLE else BLOCK

    def read(self, key: str, start: int, stop: int) -> bytes:
        step = self.piece_size(key, self.known(key).size)
        parts = []
        for begin in range(start - start % step, stop, step):
            piece = self._piece(key, begin, step, ahead=False).result()
            parts.append(piece[max(start - begin, 0) : stop - begin])
        return b"".join(parts)

    def expect(self, wants: Iterable[Want]) -> None:
        """Prefetches the wanted pieces. They fill at most half of the cache, so they never evict what is being read."""
        room = self.keep_bytes // 2
        for path, places in wants:
            size = path.stat().size if path.is_file() else 0
            if not size:
                continue
            step = self.piece_size(path.key, size)
            numbers = {0, (size - 1) // step}  # headers and tables lie at either end
            for place in places if step < size else ():
                at = int(place * size)
                numbers |= {max(at - step // 2, 0) // step, at // step}  # decoding starts at an earlier keyframe
            for number in sorted(numbers):
                room -= step
                if room < 0:
                    return
                self._piece(path.key, number * step, step, ahead=True)

    def _piece(self, key: str, begin: int, step: int, *, ahead: bool) -> Future[bytes]:
        size, version = self.known(key)
        end = min(begin + step, size)
        piece, is_new = _keep(os.getpid()).claim((self.address, key, version, begin), end - begin, self.keep_bytes)
        if is_new:
            job = partial(_run_into_future, piece, partial(self.fetch, key, begin, end))
            if ahead:
                _job_queue(os.getpid()).put(job)
            else:
                job()
        return piece


class PieceCache:
    """Holds the pieces that have arrived or are being fetched, and evicts the least recently used first."""

    def __init__(self) -> None:
        self.pieces: OrderedDict[tuple, tuple[Future[bytes], int]] = OrderedDict()
        self.size = 0
        self.lock = threading.Lock()

    def claim(self, name: tuple, size: int, limit: int) -> tuple[Future[bytes], bool]:
        """Returns the piece, and whether the caller must fetch it. A piece whose fetch failed is fetched again."""
        with self.lock:
            piece, old_size = self.pieces.pop(name, (None, 0))
            is_new = piece is None or (piece.done() and piece.exception() is not None)
            if piece is None or is_new:
                piece = Future()
            self.size += size - old_size
            while self.size > limit and self.pieces:
                _, (_, dropped) = self.pieces.popitem(last=False)
                self.size -= dropped
            self.pieces[name] = piece, size
            return piece, is_new


def in_threads(function: Callable[[Any], T], values: Iterable[Any]) -> list[T]:
    """Maps a function over the values in the fetching threads. The function must not call `in_threads` itself."""
    tasks: list[tuple[Future[T], Any]] = [(Future(), value) for value in values]
    for result, value in tasks:
        _job_queue(os.getpid()).put(partial(_run_into_future, result, partial(function, value)))
    try:
        return [result.result() for result, _ in tasks]
    finally:
        for result, _ in tasks:
            result.cancel()


def _run_into_future(result: Future[T], function: Callable[[], T]) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(function())
        except BaseException as error:  # `result.result()` raises it in the caller's thread
            result.set_exception(error)


@cache
def _keep(process: int) -> PieceCache:
    return PieceCache()


@cache
def _job_queue(process: int) -> SimpleQueue[Callable[[], None]]:
    """Starts this process's fetching threads, and returns their queue.

    A ThreadPoolExecutor would delay the process's exit until every request had ended.
    """
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def work() -> None:
        while True:
            jobs.get()()

    for _ in range(THREADS):
        threading.Thread(target=work, daemon=True).start()
    return jobs
