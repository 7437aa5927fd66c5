"""Times each step, and puts every rank's account of it together into one line of `metrics.jsonl`."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import psutil
import xxhash

from pipeline.loading.batch import Batch
from pipeline.plans import Receipt
from pipeline.tasks.evaluation import added
from pipeline.training.stopping import strongest
from pipeline.training.world import World


class Meter:
    def __init__(self, world: World) -> None:
        self.world = world
        self.memory_mb = _megabytes([psutil.Process()])  # until the workers have been measured too
        self.memory_due = 0.0
        self.began = self.wait = 0.0

    def fetch(self, batches: Iterator[Batch]) -> Batch:
        """Begins a step, with the wait for its batch."""
        self.began = time.perf_counter()
        batch = next(batches)
        self.wait = time.perf_counter() - self.began
        return batch

    def finish(self, receipt: Receipt, sums: Mapping[str, float], stop: int) -> tuple[dict[str, Any], int]:
        """The step's record, and any stop signal that any rank has had. This is the ranks' one exchange a step."""
        mine = (sums, receipt.tally, receipt.whole_digests.tobytes(), self.wait, self._memory_mb(), stop)
        all_sums, all_counts, digests, waits, memories, stops = zip(*self.world.gather(mine))
        clips = sum(map(len, digests)) // 8
        record = {
            "clips": clips,
            **{name: value / clips for name, value in added(all_sums).items()},
            "seconds": round(time.perf_counter() - self.began, 6),
            "data_wait": round(max(waits), 6),
            "memory_mb": sum(memories),
            "digest": xxhash.xxh3_64_hexdigest(b"".join(digests)),
            "counts": added(all_counts),
        }
        return record, strongest(stops)

    def _memory_mb(self) -> int:
        """The latest figure. Measuring many workers takes longer than a step, so a thread does it."""
        if time.perf_counter() >= self.memory_due:
            self.memory_due = math.inf
            # It holds no lock that a worker would want, so workers may be forked while it runs.
            threading.Thread(target=self._measure_memory, daemon=True).start()
        return self.memory_mb

    def _measure_memory(self) -> None:
        """Measures this process and its workers, and leaves a pause so that this takes at most 1% of a core."""
        began = time.perf_counter()
        with suppress(psutil.Error, OSError):  # such as too many open files, which the loop reports
            self.memory_mb = _megabytes([psutil.Process(), *psutil.Process().children(recursive=True)])
        self.memory_due = began + 100 * (time.perf_counter() - began)


def _megabytes(processes: list[psutil.Process]) -> int:
    """Shared pages count once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total // 10**6
