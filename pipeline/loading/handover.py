"""Gets a batch from a worker to the main process without copying it.

The worker collates straight into a buffer that both map. Fresh shared memory costs as much as the resize
(2.5 ms a clip), so buffers are reused: the first byte says that one is taken, and the main process clears it when
the last tensor that views it is gone. On Linux the buffers are not in /dev/shm, so its size does not matter.
"""

import mmap
import os
import tempfile
import weakref
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from pipeline.loading.batch import Batch
from pipeline.records import Receipt

HEADER = 64
SMALL = 2**18  # bytes; up to here, a pipe is quicker


class Buffer:
    def __init__(self, size: int) -> None:
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("clipline-batch")
        else:
            self.descriptor, name = tempfile.mkstemp()
            os.unlink(name)
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, HEADER + size)
        self.memory, self.size = mmap.mmap(self.descriptor, 0), size


class Buffers:
    """One worker's buffers. If the consumer holds on to batches, the oldest buffers are left to it."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.buffers: list[Buffer] = []
        self.latest: np.ndarray | None = None

    def allocate(self, shape: tuple[int, int], layout: np.dtype) -> np.ndarray:
        size = shape[0] * shape[1] * layout.itemsize
        if size <= SMALL:
            return np.empty(shape, layout)
        free = (buffer for buffer in self.buffers if buffer.size >= size and not buffer.memory[0])
        chosen = next(free, None) or Buffer(size)
        chosen.memory[0] = 1
        self.buffers = [*(buffer for buffer in self.buffers if buffer is not chosen), chosen][-self.most :]
        self.latest = np.ndarray(shape, layout, chosen.memory, HEADER)
        return self.latest

    def parcel(self, data: np.ndarray, receipt: Receipt) -> "Parcel":
        return Parcel(data, receipt, self.buffers[-1] if data is self.latest else None)


class Parcel:
    """Goes into the worker's queue, and comes out as a `Batch`."""

    def __init__(self, data: np.ndarray, receipt: Receipt, buffer: Buffer | None) -> None:
        self.data, self.receipt, self.buffer = data, receipt, buffer

    def __reduce__(self) -> tuple[Any, ...]:
        if self.buffer is None:
            return Batch.of, (self.data, self.receipt)
        return _receive, (DupFd(self.buffer.descriptor), self.data.shape, self.data.dtype, self.receipt)


def _receive(handle: Any, shape: tuple[int, ...], dtype: np.dtype, receipt: Receipt) -> Batch:
    with open(handle.detach(), "r+b", buffering=0) as file:
        memory = mmap.mmap(file.fileno(), 0)
    data = np.ndarray(shape, dtype, memory, HEADER)
    weakref.finalize(data, _release, memory, os.getpid())
    return Batch.of(data, receipt)


def _release(memory: mmap.mmap, owner: int) -> None:
    if os.getpid() == owner:  # and not a worker that was forked while this batch was alive
        memory[0] = 0
