"""The file of a saved catalog. It is never changed, and all processes share the system's one copy of it.

It holds the lines of `items.jsonl`, the arrays, the JSON that places those, and last that JSON's place and a checksum.
"""

import fcntl
import mmap
import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import xxhash

from pipeline.catalog.saved.plain import from_plain, to_plain
from pipeline.common.files import atomic

ENDING = struct.Struct("<QQ")
CHUNK = 2**22
_places: dict[int, tuple[Path, list[Any]]] = {}  # of the mapped arrays, by their ids
_opened: dict[Path, "SavedFile"] = {}  # in a spawned worker


def write(path: Path, lines: Iterable[bytes], value: Any, mode: int = 0o600) -> None:
    def put_array(array: np.ndarray) -> list[Any]:
        file.write(bytes(-file.tell() % 64))
        place = [file.tell(), array.dtype.str, array.shape]
        file.write(np.ascontiguousarray(array).data)
        return place

    with atomic(path, shared=True, mode=mode) as partial, open(partial, "w+b") as file:
        file.writelines(lines)
        contents = orjson.dumps([file.tell(), to_plain(value, put_array)])
        begin = file.tell()
        file.write(contents)
        file.flush()
        file.write(ENDING.pack(begin, _checksum(file.fileno(), file.tell())))


class SavedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(self.descriptor, fcntl.LOCK_SH)  # which lasts as long as the map
        self.memory = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)

    def read(self) -> tuple["SavedBytes", Any]:
        """Gives the lines and the value that were written. Raises `ValueError` if the file is damaged."""
        end = len(self.memory) - ENDING.size
        begin, checksum = ENDING.unpack(self.memory[end:]) if end > 0 else (0, None)
        if checksum != _checksum(self.descriptor, end):
            raise ValueError(f"{self.path} is damaged")
        lines_end, plain = orjson.loads(self.memory[begin:end])
        ForkingPickler.register(np.ndarray, _for_another_process)
        return SavedBytes(self, [0, "|u1", [lines_end]]), from_plain(plain, self.array)

    def array(self, place: list[Any]) -> Any:
        offset, dtype, shape = place
        if dtype == "|u1" and len(shape) == 1:
            return SavedBytes(self, place)
        if np.dtype(dtype).hasobject:
            raise ValueError(f"{self.path} is damaged")
        array = np.ndarray(shape, dtype, self.memory, offset)
        _places[id(array)] = self.path, place
        weakref.finalize(array, _places.pop, id(array))
        return array


class SavedBytes:
    """The bytes of a `Packed`, which are most of a catalog. They are read, because a map takes in 2 MB for each."""

    def __init__(self, file: SavedFile, place: list[Any]) -> None:
        self.file = file
        self.place = place

    def __getitem__(self, part: slice) -> np.ndarray:
        offset, _, [size] = self.place
        begin, end, _ = part.indices(size)
        return np.frombuffer(os.pread(self.file.descriptor, end - begin, offset + begin), np.uint8)

    def chunks(self) -> Iterator[bytes]:
        _, _, [size] = self.place
        return (self[at : at + CHUNK].tobytes() for at in range(0, size, CHUNK))

    def __reduce__(self) -> Any:
        return (_mapped_again, (self.file.path, self.place)) if self.file.path.exists() else self[:].__reduce__()


def remove_if_unused(path: Path) -> None:
    """On a network file system, removing a file would kill the jobs on other machines that have it mapped."""
    with suppress(OSError), open(path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()


def _checksum(descriptor: int, end: int) -> int:
    digest = xxhash.xxh3_64()
    for at in range(0, end, CHUNK):
        digest.update(os.pread(descriptor, min(CHUNK, end - at), at))
    return digest.intdigest()


def _for_another_process(array: np.ndarray) -> Any:
    """A spawned worker is sent where a mapped array lies, and not a copy of it."""
    found = _places.get(id(array))
    return (_mapped_again, found) if found and found[0].exists() else array.__reduce__()


def _mapped_again(path: Path, place: list[Any]) -> Any:
    if path not in _opened:
        _opened[path] = SavedFile(path)
    return _opened[path].array(place)
