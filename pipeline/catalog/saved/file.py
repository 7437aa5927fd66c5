"""The file of a saved catalog. It is never changed, and all processes share the system's one copy of it.

It holds the lines of `items.jsonl`, then the Arrow tables and NumPy arrays, then the JSON that says where those lie.
It ends with the offset of that JSON, and a checksum.
"""

import fcntl
import mmap
import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import xxhash

from pipeline.catalog.saved.plain import Data, NotPlain, from_plain, to_plain
from pipeline.common import arrow
from pipeline.common.files import atomic
from pipeline.records import Catalog

ENDING = struct.Struct("<QQ")
CHUNK = 2**22
Place = list[Any]  # the offset of a table in the file, or the offset, dtype and shape of an array
_mapped: dict[int, tuple[Path, Place]] = {}  # where each mapped table or array lies, by its id


def write(path: Path, lines: Iterable[bytes], value: Any, mode: int = 0o600) -> None:
    """Saves the lines of `items.jsonl`, and a value that holds catalogs."""

    def put(data: Data) -> Place:
        file.write(bytes(-file.tell() % 64))
        offset = file.tell()
        if isinstance(data, np.ndarray):
            file.write(np.ascontiguousarray(data).data)
            return [offset, data.dtype.str, data.shape]
        arrow.write_table(data, file)
        return [offset]

    with atomic(path, shared=True, mode=mode) as unfinished, open(unfinished, "w+b") as file:
        file.writelines(lines)
        contents = orjson.dumps([file.tell(), to_plain(value, put)])
        begin = file.tell()
        file.write(contents)
        file.flush()
        file.write(ENDING.pack(begin, _checksum(file.fileno(), file.tell())))


class SavedFile:
    """An open file. It stays mapped and locked for as long as any of its tables or arrays is in use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(self.descriptor, fcntl.LOCK_SH)
        self.memory = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)

    def __reduce__(self) -> Any:
        return SavedFile, (self.path,)

    def read(self) -> tuple["partial[Iterator[bytes]]", Any]:
        """Returns a function that yields the lines, and the value. Raises `ValueError` if the file is damaged."""
        end = len(self.memory) - ENDING.size
        begin, checksum = ENDING.unpack(self.memory[end:]) if end > 0 else (0, None)
        if checksum != _checksum(self.descriptor, end):
            raise ValueError(f"{self.path} is damaged")
        lines_end, plain = orjson.loads(self.memory[begin:end])
        return partial(self._first_bytes, lines_end), from_plain(plain, self.get)

    def get(self, place: Place) -> Data:
        """Returns the table or array at this place, without copying it."""
        offset, *layout = place
        if layout:
            dtype, shape = layout
            if np.dtype(dtype).hasobject:
                raise ValueError(f"{self.path} is damaged")
            data = np.ndarray(shape, dtype, self.memory, offset)
        else:
            data = arrow.read_table(memoryview(self.memory)[offset:])
        _mapped[id(data)] = self.path, place
        weakref.finalize(data, _mapped.pop, id(data))
        return data

    def _first_bytes(self, count: int) -> Iterator[bytes]:
        yield from _chunks(self.descriptor, count)


def remove_if_unused(path: Path) -> None:
    """Removes the file unless a job has locked it.

    On a network file system, removing it would kill the jobs on other machines that have it mapped.
    """
    with suppress(OSError), open(path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()


def _chunks(descriptor: int, end: int) -> Iterator[bytes]:
    return (os.pread(descriptor, min(CHUNK, end - at), at) for at in range(0, end, CHUNK))


def _checksum(descriptor: int, end: int) -> int:
    digest = xxhash.xxh3_64()
    for chunk in _chunks(descriptor, end):
        digest.update(chunk)
    return digest.intdigest()


def send_by_place(kind: type[Catalog]) -> None:
    """Makes multiprocessing send a spawned worker the location of a saved catalog of this class, and not a copy."""
    ForkingPickler.register(kind, _reduce)


def _reduce(catalog: Catalog) -> Any:
    # A catalog may have gained columns since it was opened. Those are sent whole.
    parts: list[Data | tuple[Path, Place]] = []

    def put(data: Data) -> int:
        location = _mapped.get(id(data))
        parts.append(location if location and location[0].exists() else data)
        return len(parts) - 1

    if id(catalog.indexes) in _mapped:
        with suppress(NotPlain):
            return _map_again, (to_plain(catalog, put), parts)
    return object.__reduce_ex__(catalog, 4)


def _map_again(plain: Any, parts: list[Data | tuple[Path, Place]]) -> Catalog:
    files = {path: SavedFile(path) for path in {part[0] for part in parts if isinstance(part, tuple)}}
    data = [files[part[0]].get(part[1]) if isinstance(part, tuple) else part for part in parts]
    return from_plain(plain, data.__getitem__)


send_by_place(Catalog)
