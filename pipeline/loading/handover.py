"""Gets a batch from a worker to the main process without copying it.

All processes share one nameless file, cut into buffers, and a worker collates straight into one of them. Fresh
shared memory costs as much as the resize, so buffers are reused: the first byte says that one is taken, and the
main process clears it when the last tensor that views it is gone. On Linux the file is not in /dev/shm, so the
size of that does not matter.
"""

import mmap
import os
import tempfile
import weakref
from itertools import count
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from pipeline.loading.batch import Batch
from pipeline.records import Receipt

HEADER = 64
SMALL = 2**18  # bytes; up to here, a pipe is quicker
_opened: weakref.WeakValueDictionary[int, "Buffers"] = weakref.WeakValueDictionary()


class Buffers:
    """Worker w of W fills buffers w, w + W, ... The file grows for as long as the consumer holds on to batches."""

    def __init__(self, batch_bytes: int) -> None:
        self.size = -(-(HEADER + batch_bytes) // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("clipline-batches")
        else:
            self.descriptor, name = tempfile.mkstemp()
            os.unlink(name)
        weakref.finalize(self, os.close, self.descriptor)
        self.key, self.maps = id(self), dict[int, mmap.mmap]()
        self.latest: tuple[np.ndarray, int] | None = None
        _opened[self.key] = self

    def __getstate__(self) -> dict[str, Any]:  # for a spawned worker
        return vars(self) | {"descriptor": DupFd(self.descriptor), "maps": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, descriptor=state["descriptor"].detach())

    def allocate(self, worker: int, workers: int, shape: tuple[int, int], layout: np.dtype) -> np.ndarray:
        if shape[0] * shape[1] * layout.itemsize <= SMALL:
            return np.empty(shape, layout)
        number = next(i for i in count(worker, workers) if os.pread(self.descriptor, 1, i * self.size) != b"\1")
        os.pwrite(self.descriptor, b"\0", (number + 1) * self.size - 1)  # grows the file, and never shrinks it
        os.pwrite(self.descriptor, b"\1", number * self.size)
        self.latest = self.view(number, shape, layout), number
        return self.latest[0]

    def view(self, number: int, shape: tuple[int, ...], layout: np.dtype) -> np.ndarray:
        if number not in self.maps:
            self.maps[number] = mmap.mmap(self.descriptor, self.size, offset=number * self.size)
        return np.ndarray(shape, layout, self.maps[number], HEADER)

    def parcel(self, data: np.ndarray, receipt: Receipt) -> "Parcel":
        latest, self.latest = self.latest, None
        if latest and latest[0] is data:
            return Parcel(_receive, (self.key, latest[1], data.shape, data.dtype, receipt))
        if latest:  # clips were dropped, and the rest is a copy
            self.maps[latest[1]][0] = 0
        return Parcel(Batch.of, (data, receipt))


class Parcel:
    """Goes into the worker's queue, and comes out as a `Batch`."""

    def __init__(self, *recipe: Any) -> None:
        self.recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def _receive(key: int, number: int, shape: tuple[int, ...], dtype: np.dtype, receipt: Receipt) -> Batch:
    data = _opened[key].view(number, shape, dtype)
    weakref.finalize(data, _release, _opened[key].maps[number], os.getpid())
    return Batch.of(data, receipt)


def _release(memory: mmap.mmap, owner: int) -> None:
    if os.getpid() == owner:  # and not a worker that was forked while this batch was alive
        memory[0] = 0
