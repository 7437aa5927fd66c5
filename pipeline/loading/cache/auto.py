"""`cache=auto`, and the temporary cache that it may choose. `pipeline/loading/tuning.py` makes the choice."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
import xxhash
from pydantic import Field, NonNegativeFloat, model_validator

from pipeline.errors import BadFile
from pipeline.loading.cache.base import Cache, counted
from pipeline.loading.cache.entry import CacheEntry
from pipeline.loading.cache.scratch import Scratch
from pipeline.loading.resources import MEMORY_SHARE
from pipeline.records import Catalog, Frames
from pipeline.seeding import Ints
from pipeline.settings import UserPath

CHUNK_BYTES = 2**25  # decoded at a time while an item is stored, unless its keyframes are further apart
MOST_CHUNK_BYTES = 2**28


class Auto(Cache):
    """Chooses the quickest way to load that keeps every byte: decoding each item once into a temporary file, decoding
    ahead, or neither. Nothing is left when the run ends.
    """

    enabled: bool = False  # true makes it the same as `cache=shared`
    # A folder on the local disk that may hold the temporary file. Null takes whichever has the most room of
    # `$SLURM_TMPDIR`, `$TMPDIR` and `$CLIPLINE_HOME`. A network file system is never used.
    dir: UserPath | None = None
    max_gb: NonNegativeFloat | None = None  # the most that it keeps, on the disk or in memory, or null for the shares
    disk_share: Annotated[float, Field(ge=0, le=0.5)] = 0.25  # the share of the disk's free space that it may take
    # The share of the free memory that the cache, the workers and their batches may take, over all ranks and jobs.
    memory_share: Annotated[float, Field(ge=0, le=0.8)] = MEMORY_SHARE

    @model_validator(mode="before")
    @classmethod
    def _limit_a_lasting_cache(cls, keys: dict[str, Any]) -> dict[str, Any]:
        return keys | {"max_gb": Cache().max_gb} if keys.get("enabled") and keys.get("max_gb") is None else keys


class Temporary(Cache):
    """Keeps decoded frames in a scratch file: whole items for training, or the very reads that validation repeats."""

    scratch: Scratch
    limit: int  # the most bytes in the scratch file
    largest_item: int | None = None  # in bytes. With None, it keeps reads and not items.

    def has_item(self, catalog: Catalog, item: int) -> bool:
        return bool(self.scratch.find(CacheEntry(self.folder, catalog, item).digest)) and not self.scratch.is_abandoned

    def read(self, catalog: Catalog, item: int, frames: Ints, progress: Callable[[], None] = lambda: None) -> Frames:
        self.scratch.give_way_if_short()
        entry = CacheEntry(self.folder, catalog, item)
        if self.scratch.is_abandoned:
            return counted(entry.reader.read(entry.source, entry.index, frames), cache_misses=1, cache_gave_way=1)
        if not len(frames) or not entry.covers(frames):
            return counted(entry.reader.read(entry.source, entry.index, frames), cache_misses=1)
        if self.largest_item is None:
            key, kept = xxhash.xxh3_128_digest(entry.digest + frames.tobytes()), frames
        else:
            key, kept = entry.digest, np.arange(entry.first, entry.first + entry.length)
        is_new = not self.scratch.find(key) and self._store(key, entry, kept, progress)
        offset = self.scratch.find(key)
        if offset and (data := self._load(offset, kept.searchsorted(frames), entry.layout)) is not None:
            return counted(Frames(entry.codec.decode(data), frames), **{"cache_misses" if is_new else "cache_hits": 1})
        return counted(entry.reader.read(entry.source, entry.index, frames), cache_misses=1)

    def _load(self, offset: int, rows: Ints, layout: np.dtype) -> np.ndarray | None:
        """Returns the frames at these rows, or None if the scratch file has been abandoned."""
        data = np.empty(len(rows), layout)
        size = layout.itemsize
        content = _bytes_of(data)
        # Rows that follow one another are read together.
        begins = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist()]
        runs = zip(begins, [*begins[1:], len(rows)])
        parts = ((offset + int(rows[begin]) * size, content[begin * size : end * size]) for begin, end in runs)
        return data if self.scratch.read(parts) else None

    def _store(self, key: bytes, entry: CacheEntry, frames: Ints, progress: Callable[[], None]) -> bool:
        size = len(frames) * entry.layout.itemsize
        if key in self._unfillable or entry.layout.hasobject or size > (self.largest_item or 2**30):
            return False
        with suppress(OSError, BadFile):  # another process is taking too long, or there is damage in other frames
            if self.scratch.add(key, size, _decoded(entry, frames, progress), self.limit, progress):
                return True
        self._unfillable.add(key)
        return False


def _decoded(entry: CacheEntry, frames: Ints, progress: Callable[[], None]) -> Iterator[np.ndarray]:
    """Yields the bytes of these frames. It ends early if the reader gives anything but what it has declared."""
    for wanted in _chunks(entry, frames):
        progress()
        data, numbers, _ = entry.reader.read(entry.source, entry.index, wanted)
        data = entry.codec.encode(data)
        for part in [data] if isinstance(data, np.ndarray) else (np.asarray(frame)[None] for frame in data):
            if (part.dtype, part.shape[1:]) != (entry.layout.base, entry.layout.shape) or (numbers != wanted).any():
                return
            yield _bytes_of(np.ascontiguousarray(part))


def _chunks(entry: CacheEntry, frames: Ints) -> Iterator[Ints]:
    """Cuts a read into parts that take little memory. Each begins at a keyframe if it can, so none is decoded twice."""
    least, most = (max(size // entry.layout.itemsize, 1) for size in (CHUNK_BYTES, MOST_CHUNK_BYTES))
    keyframes = entry.reader.keyframe_numbers(entry.index)
    cuts = frames.searchsorted(keyframes) if len(keyframes) else np.arange(0, len(frames), least)
    begin = 0
    while begin < len(frames):
        end = min(cuts[cuts >= begin + least].min(initial=len(frames)), begin + most)
        yield frames[begin:end]
        begin = end


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
