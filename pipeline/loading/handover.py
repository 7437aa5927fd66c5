"""Gets a batch from a worker to the main process without copying it.

All processes share one anonymous file, cut into buffers, and a worker fills each large field straight into one of them.
Allocating new shared memory costs as much as resizing the frames, so buffers are reused. A buffer's first byte marks it
as taken, and the main process clears that byte when the last tensor that views the buffer is gone. On Linux the file is
not in /dev/shm, so a small /dev/shm does no harm.
"""

import math
import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from itertools import count
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import numpy as np

from pipeline.loading.batch import Arrays, Batch
from pipeline.plans import Receipt

HEADER = 64
SMALL = 2**18  # bytes; an array up to this size is quicker to send through a pipe
_opened: weakref.WeakValueDictionary[int, "Buffers"] = weakref.WeakValueDictionary()


class InBuffer(NamedTuple):
    """Says which buffer holds an array. The worker sends this in place of the array."""

    number: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Buffers:
    """Worker w of W fills buffers w, w + W, ... The file grows for as long as the consumer holds on to batches.

    Each memory map costs a file descriptor, so each is twice as large as the last: buffer 0, buffers 1 and 2, buffers 3
    to 6, and so on.
    """

    def __init__(self, batch_bytes: int) -> None:
        self.size = -(-(HEADER + batch_bytes) // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("clipline-batches")
        else:
            self.descriptor, name = tempfile.mkstemp()
            os.unlink(name)
        weakref.finalize(self, os.close, self.descriptor)
        self.key = id(self)
        self.maps = dict[int, mmap.mmap]()
        self.filling: list[tuple[np.ndarray, int]] = []  # this worker's arrays for its present batch
        _opened[self.key] = self

    def __getstate__(self) -> dict[str, Any]:  # for a spawned worker
        return vars(self) | {"descriptor": DupFd(self.descriptor), "maps": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, descriptor=state["descriptor"].detach())

    def allocate(self, worker: int, workers: int, shape: tuple[int, ...], layout: np.dtype) -> np.ndarray:
        if layout.hasobject or not SMALL < math.prod(shape) * layout.itemsize <= self.size - HEADER:
            return np.empty(shape, layout)
        number = next(i for i in count(worker, workers) if os.pread(self.descriptor, 1, i * self.size) != b"\1")
        os.pwrite(self.descriptor, b"\1", number * self.size)
        array = np.ndarray(shape, layout, self.buffer(number), HEADER)
        self.filling.append((array, number))
        return array

    def buffer(self, number: int) -> memoryview:
        level = (number + 1).bit_length() - 1
        first, length = 2**level - 1, 2**level
        if level not in self.maps:
            # Grows the file by writing a byte that no buffer uses: the one after the next buffer's first.
            os.pwrite(self.descriptor, b"\0", (first + length) * self.size + 1)
            self.maps[level] = mmap.mmap(self.descriptor, length * self.size, offset=first * self.size)
        return memoryview(self.maps[level])[(number - first) * self.size :][: self.size]

    def release(self, number: int) -> None:
        """Frees a buffer's memory, on Linux. The buffer then holds zeros."""
        self.buffer(number)
        level = (number + 1).bit_length() - 1
        with suppress(AttributeError, OSError):
            self.maps[level].madvise(mmap.MADV_REMOVE, (number + 1 - 2**level) * self.size, self.size)

    def parcel(self, arrays: Arrays, receipt: Receipt) -> "Parcel":
        fields: dict[str, Any] = dict(arrays)
        for array, number in self.filling:
            if name := next((name for name, value in fields.items() if value is array), None):
                fields[name] = InBuffer(number, array.shape, array.dtype)
            else:  # clips were dropped, so the field is now a copy and this buffer is free
                self.buffer(number)[0] = 0
        self.filling = []
        return Parcel(_receive, (self.key, fields, receipt))


class Parcel:
    """What a worker puts on its queue. Unpickling it in the main process gives a `Batch`."""

    def __init__(self, *recipe: Any) -> None:
        self.recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def _receive(key: int, fields: dict[str, Any], receipt: Receipt) -> Batch:
    for name, value in fields.items():
        if isinstance(value, InBuffer):
            memory = _opened[key].buffer(value.number)
            fields[name] = np.ndarray(value.shape, value.dtype, memory, HEADER)
            weakref.finalize(fields[name], _release, memory, os.getpid())
    return Batch.of(fields, receipt)


def _release(memory: memoryview, owner: int) -> None:
    if os.getpid() == owner:  # a worker that was forked while this batch was alive must not free it
        memory[0] = 0
