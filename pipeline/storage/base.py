"""Files that are not on a disk. A `Store` holds them, and a `StoredPath` names one, much as a `Path` would.

Files on a disk stay plain `Path`s.
"""

import errno
import io
import os
import posixpath
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from pipeline.errors import Diagnostic, UserError


class Stat(NamedTuple):
    size: int
    version: str  # changes whenever the file does


class Store:
    """Holds files by key, such as "cats/1.mp4". A failure of the store is a `UserError`, and marks no file as bad.

    A store is sent to the workers by fork or by pickle, so it holds no open file or connection.
    """

    address: str  # for messages
    remote = False  # whether a read is slow enough to fetch ahead
    keep_bytes = 256_000_000  # the size limit of each process's cache of fetched pieces
    timeout: float = 600  # seconds for one request to a server, with its retries; 0 is no limit

    def keys(self, folder: str) -> list[str]:
        """Returns every key below a folder, at any depth. The folder "" is the whole store."""
        raise NotImplementedError

    def stat(self, key: str) -> Stat | None:
        """Returns a file's size and version, or None if there is no such file."""
        raise NotImplementedError

    def read(self, key: str, start: int, stop: int) -> bytes:
        """Reads exactly these bytes, which lie within the file that `stat` described."""
        raise NotImplementedError

    def fetch(self, key: str, start: int, stop: int) -> bytes:
        """Reads these bytes directly, without fetching or caching any others."""
        return self.read(key, start, stop)

    def expect(self, wants: Iterable["Want"]) -> None:
        """Starts prefetching the files that will be read next, in order. A store may skip the later ones."""

    def afresh(self) -> Self:
        """Returns a copy of the store that remembers nothing of its files."""
        return self

    def verifying(self) -> Self | None:
        """Returns a copy that verifies a file's checksum before it reads a part of it, or None without checksums."""
        return None

    def unreachable(self, folder: str) -> dict[str, str]:
        """Returns the keys that a folder's listing named but that could not be opened, each with the reason.

        The key of a folder ends in "/".
        """
        return {}

    def diagnose(self) -> list[Diagnostic]:
        """Says what a user should know about the files that have been looked at so far."""
        return []

    def holder(self, key: str) -> "AnyPath | None":
        """Returns the file that contains this one, such as its archive, or None."""
        return None

    def url(self, key: str) -> str:
        return f"{self.address}/{key}" if key else self.address

    def known(self, key: str) -> Stat:
        """Returns the size and version of a file that must exist. A key that contains ".." counts as missing."""
        stat = None if ".." in key.split("/") else self.stat(key)
        if not stat:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url(key))
        return stat


def keys_below(keys: list[str], folder: str) -> list[str]:
    """Picks the keys below a folder out of sorted keys. "0" is the character after "/"."""
    return keys[bisect_left(keys, f"{folder}/") : bisect_left(keys, f"{folder}0")] if folder else keys


def changed(path: object) -> UserError:
    return UserError(f"{path} has changed or gone since the run began. Put it back, or start a new run.")


@dataclass(frozen=True)
class StoredPath:
    store: Store
    key: str = ""

    def __str__(self) -> str:
        return self.store.url(self.key)

    def __truediv__(self, name: str) -> "StoredPath":
        return StoredPath(self.store, f"{self.key}/{name}" if self.key else name)

    def __lt__(self, other: "StoredPath") -> bool:
        return str(self) < str(other)

    @property
    def parent(self) -> "StoredPath":
        return StoredPath(self.store, posixpath.dirname(self.key))

    @property
    def name(self) -> str:
        return posixpath.basename(self.key or self.store.address)

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    def resolve(self) -> "StoredPath":
        return self

    def stat(self) -> Stat:
        return self.store.known(self.key)

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.stat())
        return False

    def is_dir(self) -> bool:
        return not self.is_file() and bool(self.store.keys(self.key))

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def read_bytes(self) -> bytes:
        size = self.stat().size
        return self.store.read(self.key, 0, size) if size else b""

    def open(self, mode: str = "rb") -> BinaryIO:
        if mode != "rb":
            raise ValueError(f'{self} can only be opened with "rb"')
        return io.BufferedReader(StoredFile(self))


AnyPath = Path | StoredPath  # a file on a disk, or in an archive or a remote store
Want = tuple[StoredPath, Sequence[float]]  # a file, and roughly where it will be read: 0.5 is its middle


class StoredFile(io.RawIOBase):
    def __init__(self, path: StoredPath) -> None:
        self.path = path
        self.name = path.name
        self.size = path.stat().size
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self.position = position
        return position

    def read(self, size: int = -1) -> bytes:
        stop = self.size if size < 0 else min(self.position + size, self.size)
        if stop <= self.position:
            return b""
        content = self.path.store.read(self.path.key, self.position, stop)
        self.position = stop
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def file_on_disk(path: AnyPath | None) -> Path | None:
    """Returns the local file that holds this path's bytes, such as its archive, or None if there is none."""
    return file_on_disk(path.store.holder(path.key)) if isinstance(path, StoredPath) else path
