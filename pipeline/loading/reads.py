"""Gets an item's frames, from the cache or from its file, which must still be the one that was indexed."""

from collections.abc import Callable
from typing import Any, Protocol

from cachetools import LRUCache, cached

from pipeline.common.locks import ThreadLock
from pipeline.common.transient import raise_if_transient
from pipeline.errors import BadFile
from pipeline.loading.in_threads import turn_to_read
from pipeline.records import Catalog, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath, changed

ReadCallback = Callable[[str], None]  # called with the path being read, so that the timeout can watch it


def unwatched(path: str) -> None:
    pass


@cached(LRUCache(2**16), key=lambda reader, path: (type(reader), str(path), reader.stamp(path)), lock=ThreadLock())
def _fingerprint(reader: Reader, path: AnyPath) -> str:
    """Returns the file's fingerprint. It is cached, so a touched or copied file is not digested for every clip."""
    return reader.fingerprint(path)


class FrameCache(Protocol):
    def read(self, catalog: Catalog, item: int, frames: Ints, progress: Callable[[], None]) -> Frames: ...

    def has_item(self, catalog: Catalog, item: int) -> bool: ...


class Reads:
    def __init__(self, catalog: Catalog, cache: FrameCache | None = None, stopping: Any = None) -> None:
        self.catalog = catalog
        self.cache = cache
        self.stopping = stopping  # a shared value, which the loop sets when it has been told to stop

    def read(self, item: int, frames: Ints, reading: ReadCallback = unwatched) -> Frames:
        """Reads an item's frames, which must be sorted and distinct. Raises if the file has changed since indexing."""
        catalog, item = self.catalog.owner(item)
        with turn_to_read(catalog.reader):
            return self._read(catalog, item, frames, reading)

    def _read(self, catalog: Catalog, item: int, frames: Ints, reading: ReadCallback) -> Frames:
        path = catalog.location_of(item)
        stored = catalog.stored(item)
        reading(str(path))
        try:
            untouched = catalog.reader.untouched(path, stored.stamp)
            same = untouched or _fingerprint(catalog.reader, path) == stored.fingerprint
        except (BadFile, OSError) as error:
            raise_if_transient(path, error)
            same = False
        if not same:
            raise changed(path)
        if self.cache and untouched:
            result = self.cache.read(catalog, item, frames, lambda: self._still_filling(str(path), reading))
        else:
            result = catalog.reader.read(path, stored.index, frames)
        return catalog.reader.finish(path, result)

    def _still_filling(self, path: str, reading: ReadCallback) -> None:
        """Reports progress while the cache fills an entry, which can take minutes for a long video.

        If the job must stop, this interrupts the filling, and only the clip is read.
        """
        reading(path)
        if self.stopping is not None and self.stopping.value:
            raise InterruptedError
