"""A temporary file that holds arrays by key, for all the workers, ranks and jobs that open it.

The file has no name, so the system frees it when the last of them ends, even by SIGKILL. It begins with a header, then
has a hash table of keys and offsets, and then the arrays' bytes, which never change once they are in the table.

If the disk or the memory runs short, any process may *abandon* the file. That cuts it off before the header's last
byte, which says that it is alive. A reader looks at that byte after reading, so it never uses bytes that were cut off.
"""

import os
import secrets
import struct
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.common import machine
from pipeline.common.files import home
from pipeline.common.locks import locked

TOKEN, USED, ALIVE, TABLE = 0, 32, 40, 4096  # where the parts of the header and the table begin
SLOT = struct.Struct("16sq")  # a key and an offset, which is 0 in a free slot
BUCKETS, SLOTS = 2**17, 16  # a key can only be in the slots of one bucket
ARRAYS = TABLE + BUCKETS * SLOTS * SLOT.size
LEAST_FREE = 2**30  # bytes of the disk, which the run needs for its checkpoints
FILL_WAIT = 30  # seconds to wait for another process that is writing the same key
_opened: weakref.WeakValueDictionary[str, "Scratch"] = weakref.WeakValueDictionary()


class Scratch:
    def __init__(self, descriptor: int, folder: str) -> None:
        self.descriptor = descriptor
        self.folder = folder  # "" if the file is in memory
        self.token = os.pread(descriptor, 32, TOKEN).decode()
        self.offsets: dict[bytes, int] = {}
        self.next_look = 0.0
        weakref.finalize(self, os.close, descriptor)
        _opened[self.token] = self

    @classmethod
    def create(cls, folder: Path | None = None) -> "Scratch | None":
        """Makes a file on the local disk with the most room, or else in memory. Returns None if neither works."""
        usual = [os.environ.get("SLURM_TMPDIR"), os.environ.get("TMPDIR") or "/tmp", home()]
        folders = [Path(name) for name in ([folder] if folder else usual) if name]
        folders = [next(parent for parent in (path, *path.parents) if os.path.isdir(parent)) for path in folders]
        disks = [path for path in folders if os.access(path, os.W_OK) and machine.is_on_local_disk(path)]
        disk = max(disks, key=lambda path: _free_bytes(path) >> 30, default=None)
        with suppress(OSError):
            if disk and _free_bytes(disk) > 2 * LEAST_FREE:
                with tempfile.TemporaryFile(dir=disk) as file:
                    return cls._begin(os.dup(file.fileno()), str(disk))
            if hasattr(os, "memfd_create"):
                return cls._begin(os.memfd_create("clipline-frames"), "")
        return None

    @classmethod
    def _begin(cls, descriptor: int, folder: str) -> "Scratch":
        os.fchmod(descriptor, 0o600)
        os.pwrite(descriptor, secrets.token_hex(16).encode().ljust(ALIVE, b"\0") + b"\1", TOKEN)
        return cls(descriptor, folder)

    @property
    def address(self) -> list[str]:
        """What another process of this user needs to open the file, for as long as this process holds it."""
        return [f"/proc/{os.getpid()}/fd/{self.descriptor}", self.token, self.folder]

    @classmethod
    def at(cls, address: list[str] | None) -> "Scratch | None":
        """Opens another process's file. Returns None if that is on another machine, or the system has no /proc."""
        if not address:
            return None
        path, token, folder = address
        if scratch := _opened.get(token):
            return scratch
        with suppress(OSError):
            if os.path.isfile(path):
                with open(path, "r+b", buffering=0) as file:
                    if file.read(32) == token.encode():
                        return cls(os.dup(file.fileno()), folder)
        return None

    def __reduce__(self) -> tuple[Any, ...]:  # for a spawned worker
        return _received, (DupFd(self.descriptor), self.folder)

    @property
    def used(self) -> int:
        return int.from_bytes(os.pread(self.descriptor, 8, USED))

    @property
    def is_abandoned(self) -> bool:
        return os.pread(self.descriptor, 1, ALIVE) != b"\1"

    def free_on_disk(self) -> int:
        return _free_bytes(self.descriptor)

    def abandon(self) -> None:
        os.ftruncate(self.descriptor, ALIVE)  # which works on a full disk too

    def give_way_if_short(self) -> None:
        """Abandons the file if others need its room. It looks a few times a second at most."""
        if time.monotonic() >= self.next_look:
            self.next_look = time.monotonic() + 0.2
            is_short = (
                self.free_on_disk() < max(LEAST_FREE, self.used / 2) if self.folder else machine.memory_is_short()
            )
            if is_short and self.used:
                self.abandon()

    def find(self, key: bytes) -> int | None:
        """Returns the offset of the bytes with this key of 16 bytes, or None."""
        if key not in self.offsets:
            with locked(self.descriptor):
                self.offsets |= {stored: offset for stored, offset in self._bucket(key)[1] if offset}
        return self.offsets.get(key)

    def _bucket(self, key: bytes) -> tuple[int, list[tuple[bytes, int]]]:
        size = SLOTS * SLOT.size
        begin = TABLE + int.from_bytes(key[-4:]) % BUCKETS * size
        return begin, list(SLOT.iter_unpack(os.pread(self.descriptor, size, begin).ljust(size, b"\0")))

    def read(self, parts: Iterable[tuple[int, np.ndarray]]) -> bool:
        """Fills each array of bytes from its offset. Returns False if the file has been abandoned."""
        is_whole = all(os.preadv(self.descriptor, [out.data], offset) == out.nbytes for offset, out in parts)
        return is_whole and not self.is_abandoned

    def add(self, key: bytes, size: int, parts: Iterable[np.ndarray], limit: int, waiting: Callable[[], None]) -> bool:
        """Stores `size` bytes under a key, unless they are there already, or the file would hold more than `limit`.

        `parts` is only consumed if they are to be stored. Returns whether this call stored them.
        """
        with locked(self.descriptor, 1 + int.from_bytes(key[:7]), FILL_WAIT, waiting):
            if self.find(key) or not (begin := self._reserve(size, limit)):
                return False
            offset = begin
            for part in parts:
                self.give_way_if_short()
                if offset + part.nbytes > begin + size or not self._write(part.data, offset):
                    return False
                offset += part.nbytes
            with locked(self.descriptor):
                bucket, slots = self._bucket(key)
                free = [number for number, (_, taken) in enumerate(slots) if not taken]
                is_whole = offset == begin + size and bool(free)
                return is_whole and self._write(SLOT.pack(key, begin), bucket + free[0] * SLOT.size)

    def _reserve(self, size: int, limit: int) -> int | None:
        with locked(self.descriptor):
            used = self.used
            if used + size > limit or not self._write((used + size).to_bytes(8), USED):
                return None
        return ARRAYS + used

    def _write(self, content: bytes | memoryview, offset: int) -> bool:
        try:
            is_written = not self.is_abandoned and os.pwrite(self.descriptor, content, offset) == len(content)
        except OSError:
            is_written = False
        if not is_written or self.is_abandoned:  # a write may have made an abandoned file long again
            self.abandon()
        return not self.is_abandoned


def _received(descriptor: Any, folder: str) -> Scratch:
    return Scratch(descriptor.detach(), folder)


def _free_bytes(place: Path | int) -> int:
    status = os.statvfs(place)
    return status.f_bavail * status.f_frsize
