"""Finished clips that wait for their steps, in anonymous memory that a rank's workers share.

The memory is cut into equal cells. A table says which step and slot each one is for, and is changed under a lock that
the system frees when its holder dies. Nothing has a name, so a kill leaves nothing behind.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from pipeline.common.locks import locked
from pipeline.loading.handover import Buffers

FREE, FILLING, READY = range(3)
CELL = np.dtype([("state", np.int64), ("step", np.int64), ("slot", np.int64)])
WAIT_SECONDS = 60  # seconds to wait for another worker to finish a clip, before reading it here too


class KeptClips:
    def __init__(self, cells: int, cell_bytes: int, workers: int, slots: int) -> None:
        self.cells = cells
        self.memory = Buffers(cell_bytes)
        self.table = Buffers(cells * CELL.itemsize)
        self.begun = multiprocessing.RawArray("q", [-1] * workers)  # the step that each worker is at
        self.reached = [multiprocessing.RawArray("b", slots) for _ in range(workers)]  # the slots that it has reached

    @contextmanager
    def _locked(self) -> Iterator[np.ndarray]:
        with locked(self.memory.descriptor):
            yield np.ndarray(self.cells, CELL, self.table.buffer(0))

    def begin(self, step: int) -> None:
        """Records that a worker has begun this step, and frees any finished cells of that worker's earlier steps."""
        workers = len(self.begun)
        with self._locked() as table:
            self.begun[step % workers] = step
            np.frombuffer(self.reached[step % workers], np.int8)[:] = 0
            missed = (table["state"] == READY) & (table["step"] < step) & (table["step"] % workers == step % workers)
            table["state"][missed] = FREE

    def claim(self, clips: Sequence[tuple[int, int]], most: int) -> dict[tuple[int, int], int]:
        """Claims free cells for up to `most` of these (step, slot) clips, skipping any that a worker has begun."""
        claimed: dict[tuple[int, int], int] = {}
        with self._locked() as table:
            free = np.flatnonzero(table["state"] == FREE)[:most].tolist()
            for step, slot in clips:
                if free and self._lies_ahead(step, slot) and _find(table, step, slot) is None:
                    claimed[step, slot] = cell = free.pop(0)
                    table[cell] = FILLING, step, slot
        return claimed

    def _lies_ahead(self, step: int, slot: int) -> bool:
        worker = step % len(self.begun)
        return step > self.begun[worker] or (step == self.begun[worker] and not self.reached[worker][slot])

    def slots(self, step: int) -> set[int]:
        """Returns the slots of this step that have a cell."""
        with self._locked() as table:
            return set(table["slot"][(table["step"] == step) & (table["state"] != FREE)].tolist())

    def find(self, step: int, slot: int, waiting: Callable[[], None]) -> int | None:
        """Returns the cell that holds this clip, or None. If another worker is building the clip, this waits for it."""
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._locked() as table:
                self.reached[step % len(self.begun)][slot] = True  # from now on, nobody else starts on it
                cell = _find(table, step, slot)
                if cell is None or table["state"][cell] == READY:
                    return cell
            waiting()
            time.sleep(0.002)
        return None

    def release_free_cells(self) -> None:
        """Gives the memory of the free cells back to the system, where the system can take it."""
        with self._locked() as table:
            for cell in np.flatnonzero((table["state"] == FREE) & (table["step"] > 0)).tolist():
                self.memory.release(cell)
                table["step"][cell] = 0

    def mark(self, cell: int, state: int) -> None:
        with self._locked() as table:
            table["state"][cell] = state


def _find(table: np.ndarray, step: int, slot: int) -> int | None:
    for cell in np.flatnonzero(table["step"] == step).tolist():
        if table["slot"][cell] == slot and table["state"][cell] != FREE:
            return cell
    return None
