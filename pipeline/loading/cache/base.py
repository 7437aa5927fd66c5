"""`cache=shared`: each item is decoded once, into a file that every process memory-maps.

An entry is written under another name, renamed, and never changed. Nothing is evicted: under shuffled passes, eviction
only trades one hit for another.

The file `ledger` records how many bytes are in use. Processes also lock single bytes of it, and the system frees such a
lock when its holder dies. The lock on byte 0 guards the total, and the lock on byte `entry.key` keeps an item from
being decoded twice.
"""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pydantic import NonNegativeFloat

from pipeline.common.access import mode_of_copy, private_folder
from pipeline.common.files import home
from pipeline.common.locks import ThreadLock, locked
from pipeline.errors import BadFile
from pipeline.loading.cache.entry import SUFFIX, CacheEntry
from pipeline.loading.filler import Filler
from pipeline.records import Catalog, Frames
from pipeline.seeding import Ints
from pipeline.settings import Settings, UserPath
from pipeline.storage.base import file_on_disk

log = logging.getLogger(__name__)
PARTIAL = ".filling"
SUM = 0  # the byte of the ledger whose lock guards the sum
DISK_BLOCK = 4096
FILL_WAIT = 30  # seconds to wait for another process to fill an entry, before decoding the clip from its file
_ledgers: dict[tuple[int, Path], int] = {}  # the open ledger of each process and folder
_users: Counter[tuple[int, Path]] = Counter()  # the threads that are using each
_opening = ThreadLock()


class Cache(Settings):
    """Decodes each item once, into a file that every worker, rank and later run reads through a memory map."""

    decodes_ahead: ClassVar[bool] = False

    enabled: bool = True  # whether whole decoded items are kept on disk
    # The folder of the decoded items, or null for `$CLIPLINE_HOME/cache`. It must support `fcntl` locks, and is fastest
    # when it fits in the page cache.
    dir: UserPath | None = None
    # Once the folder holds this much, the other items are decoded as usual. Null sets no limit.
    max_gb: NonNegativeFloat | None = 20

    @cached_property
    def folder(self) -> Path:
        return self.dir or home() / "cache"

    @property
    def max_bytes(self) -> float:
        return float("inf") if self.max_gb is None else self.max_gb * 1e9

    @cached_property
    def _unfillable(self) -> set[int | bytes]:
        return set()

    def serve(self, filler: Filler, steps: range, workers: int) -> Filler:
        """Returns the filler that workers use for these steps. A cache of finished clips returns its own subclass."""
        return filler

    def least_prefetch(self, filler: Filler) -> int:
        """Returns the prefetch depth that keeps workers busy when some batches take much longer than others."""
        return 1

    def has_item(self, catalog: Catalog, item: int) -> bool:
        return CacheEntry(self.folder, catalog, item).path.exists()

    def read(self, catalog: Catalog, item: int, frames: Ints, progress: Callable[[], None] = lambda: None) -> Frames:
        """Reads frames from the item's entry, which it fills first if there is room, or else from the item's file."""
        entry = CacheEntry(self.folder, catalog, item)
        if entry.covers(frames) and (cached := entry.load(frames)):
            return counted(cached, cache_hits=1)
        if entry.covers(frames) and entry.key not in self._unfillable:
            with suppress(OSError):  # the folder cannot be written to, or another process is taking too long
                if cached := self._fill_and_load(entry, frames, progress):
                    return cached
        return counted(entry.reader.read(entry.source, entry.index, frames), cache_misses=1)

    def _fill_and_load(self, entry: CacheEntry, frames: Ints, progress: Callable[[], None]) -> Frames | None:
        with self._ledger() as ledger, locked(ledger, entry.key, FILL_WAIT, progress):
            if cached := entry.load(frames):  # another process filled it while this one waited for the lock
                return counted(cached, cache_hits=1)
            self._unfillable.add(entry.key)  # removed on success, so that a failure is not repeated at every read
            if not self._fill(entry, ledger, progress):
                return None
            self._unfillable.remove(entry.key)
            cached = entry.load(frames)
        return counted(cached, cache_misses=1, cache_bytes_written=entry.size) if cached else None

    def recount(self) -> int:
        """Deletes what killed writers left, and returns the bytes in use.

        It counts anew, as users may delete entries.
        """
        if not self.enabled:
            return 0
        try:
            with self._ledger() as ledger, locked(ledger, SUM):
                for partial in self.folder.glob(f"*{PARTIAL}"):
                    # A writer that is still alive holds the entry's lock, and its file stays.
                    with suppress(OSError, ValueError), locked(ledger, CacheEntry.key_of(partial), 0):
                        partial.unlink()
                used = sum(map(_size, [*self.folder.glob(f"*{SUFFIX}"), *self.folder.glob(f"*{PARTIAL}")]))
                _write_sum(ledger, used)
        except OSError as error:
            log.warning(f"The cache in {self.folder} cannot be added to ({error.strerror}). See cache.dir.")
            return 0
        return used

    def _fill(self, entry: CacheEntry, ledger: int, progress: Callable[[], None]) -> bool:
        if entry.path.exists() and not os.access(entry.path, os.R_OK):  # another user's entry, which may be valid
            return False
        partial = entry.path.with_suffix(PARTIAL)
        self._discard(ledger, entry.path, partial)  # a damaged entry, or half of one
        mode = private_folder(self.folder) & mode_of_copy(file_on_disk(entry.source), self.folder)
        if not self._reserve(ledger, partial, entry.size, mode):
            return False
        try:
            entry.write(partial, progress)
        except (OSError, BadFile):  # a full disk, or damage that may lie outside the wanted frames
            self._discard(ledger, partial)
            return False
        with locked(ledger, SUM):
            partial.rename(entry.path)
        return True

    def _reserve(self, ledger: int, partial: Path, size: int, mode: int) -> bool:
        """Creates a file of this size and counts it as used, if that fits."""
        with locked(ledger, SUM):
            used = _read_sum(ledger) + _in_blocks(size)
            if used + DISK_BLOCK > self.max_bytes:  # the ledger takes a block too
                return False
            _write_sum(ledger, used)
            partial.touch(mode)
            with open(partial, "wb") as file:
                file.truncate(size)
        return True

    def _discard(self, ledger: int, *paths: Path) -> None:
        """Deletes any of these files, and gives their room back."""
        with locked(ledger, SUM):
            for path in paths:
                if size := _size(path):
                    path.unlink()
                    _write_sum(ledger, _read_sum(ledger) - size)

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        """Yields the ledger's descriptor. Threads share it, because closing one would free the others' locks."""
        key = os.getpid(), self.folder
        with _opening:
            if not _users[key]:
                _ledgers[key] = os.open(self.folder / "ledger", os.O_RDWR | os.O_CREAT, private_folder(self.folder))
            _users[key] += 1
        try:
            yield _ledgers[key]
        finally:
            with _opening:
                _users[key] -= 1
                if not _users[key]:
                    os.close(_ledgers.pop(key))


def _read_sum(ledger: int) -> int:
    return int(os.pread(ledger, 20, 0) or 0)


def _write_sum(ledger: int, used: int) -> None:
    os.pwrite(ledger, b"%20d" % used, 0)


def counted(frames: Frames, **counts: int) -> Frames:
    return frames._replace(counts={**frames.counts, **counts})


def _in_blocks(size: int) -> int:
    return -(-size // DISK_BLOCK) * DISK_BLOCK


def _size(path: Path) -> int:
    return _in_blocks(path.stat().st_size) if path.exists() else 0
