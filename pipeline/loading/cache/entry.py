"""One item in the cache: its frames as the reader gave them, then a checksum for each."""

import mmap
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash

from pipeline.common.digests import row_digests
from pipeline.records import Catalog, Frames
from pipeline.seeding import Ints, mix
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import short_fingerprint
from pipeline.video.kinds import OF_PIXELS

FORMAT = 1
SUFFIX = f".frames{FORMAT}"
CHUNK_BYTES = 2**28  # decoded at a time, while filling
LARGE_FRAME = 2**14  # bytes; frames of this size or more are returned as views of the memory map


_real_folder = lru_cache(maxsize=1024)(os.path.realpath)


def _real_name(path: AnyPath) -> str:
    """Works like `path.resolve()`, but caches the folders. Resolving them anew takes a tenth of a small clip's time."""
    if not isinstance(path, Path) or path.is_symlink():
        return str(path.resolve())
    folder, name = os.path.split(path.absolute())
    return os.path.join(_real_folder(folder), name)


def _entry_path(folder: Path, source: AnyPath, *identity: object) -> Path:
    return folder / (xxhash.xxh3_128_hexdigest(ascii([*identity, _real_name(source)]).encode()) + SUFFIX)


_remembered_path = lru_cache(maxsize=4096)(_entry_path)


class CacheEntry:
    """One item's file in the cache. Its name is a hash of the source file's current state and the decode settings."""

    def __init__(self, folder: Path, catalog: Catalog, item: int) -> None:
        stored = catalog.stored(item)
        self.reader = catalog.reader
        self.index = stored.index
        self.source = catalog.location_of(item)
        self.first = int(catalog.firsts[item])
        self.length = int(catalog.lengths[item])
        self.codec = catalog.reader.cache_codec(stored.index)
        self.layout = self.codec.layout
        fingerprint = short_fingerprint(stored.fingerprint)  # the stamp changes with the rest
        identity = [stored.stamp, fingerprint, self.first, self.length, self.reader.cache_key()]
        identity += sorted(OF_PIXELS.intersection(stored.index.corrections))  # older entries hold the wrong frames
        find = _remembered_path if isinstance(self.source, Path) else _entry_path
        self.path = find(folder, self.source, *identity)
        self.key = self.key_of(self.path)
        self.size = self.length * (self.layout.itemsize + 8)

    @property
    def digest(self) -> bytes:
        return bytes.fromhex(self.path.name[:32])

    def covers(self, frames: Ints) -> bool:
        """Whether these sorted frames lie within the item. A field may ask for frames around a segment."""
        return not len(frames) or self.first <= frames[0] <= frames[-1] < self.first + self.length

    @staticmethod
    def key_of(path: Path) -> int:
        return int(path.name[:15], 16) + 1

    def load(self, frames: Ints) -> Frames | None:
        """Returns these frames, or None if the entry is missing or any of them is damaged."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                memory = mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return None
        rows = frames - self.first
        kept = np.ndarray(self.length, self.layout, memory)
        checksums = np.ndarray(self.length, np.uint64, memory, self.length * self.layout.itemsize)
        data = [kept[row] for row in rows] if self.layout.itemsize >= LARGE_FRAME else kept.take(rows, axis=0)
        if not np.array_equal(self._checksums(data, frames), checksums[rows]):
            return None
        return Frames(self.codec.decode(data), frames)

    def write(self, path: Path, progress: Callable[[], None]) -> None:
        checksums = []
        step = max(1, CHUNK_BYTES // self.layout.itemsize)
        with open(path, "r+b") as file:  # plain writes: on a full disk, a map would kill the process
            for begin in range(0, self.length, step):
                progress()
                wanted = self.first + np.arange(begin, min(begin + step, self.length))
                data, numbers, _ = self.reader.read(self.source, self.index, wanted)
                data = self.codec.encode(data)
                for part in [data] if isinstance(data, np.ndarray) else data:
                    file.write(part.tobytes())
                checksums.append(self._checksums(data, numbers))
            file.write(np.concatenate(checksums).tobytes())

    def _checksums(self, data: np.ndarray | Sequence[np.ndarray], numbers: Ints) -> np.ndarray:
        """Returns a checksum for each frame, which covers its bytes, its frame number and this entry's key."""
        return row_digests(data) ^ mix(self.key, numbers).view(np.uint64)
