"""Times each step, and combines the metrics of all ranks into one line of `metrics.jsonl`.

Combining them means waiting for the device and for the other ranks, so a thread does it while the loop begins the next
step.
"""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
import torch
import xxhash

from pipeline.loading.batch import Batch
from pipeline.plans import Receipt
from pipeline.tasks.evaluation import added
from pipeline.training.stopping import strongest
from pipeline.training.world import World

StepMetrics = tuple[dict[str, Any], int]  # a step's metrics, and the stop signal that any rank had by its end, or 0


class StepTimes(NamedTuple):
    began: float
    fetched: float  # when the batch arrived
    sent: float  # when all the work had been queued on the device


class Meter:
    def __init__(self, world: World) -> None:
        self.world = world.in_background()
        self.thread = ThreadPoolExecutor(1)
        self.memory_mb = _megabytes([psutil.Process()])  # until the workers have been measured too
        self.memory_due = 0.0
        self.began = self.fetched = 0.0
        self.device_done = self.all_done = 0.0  # when this rank's device, and all ranks, had finished the step before

    def fetch(self, batches: Iterator[Batch]) -> Batch:
        """Begins a step: waits for the next batch, and times the wait."""
        self.began = time.perf_counter()
        batch = next(batches)
        self.fetched = time.perf_counter()
        return batch

    def finish_later(self, receipt: Receipt, sums: Mapping[str, Any], stop: int) -> Future[StepMetrics]:
        """Ends a step without waiting, and returns a future of its metrics. The sums may be tensors on a device."""
        tensors = {name: value for name, value in sums.items() if isinstance(value, torch.Tensor)}
        copies = {name: value.to("cpu", non_blocking=True) for name, value in tensors.items()}
        copied = None
        if any(value.is_cuda for value in tensors.values()):
            copied = torch.cuda.Event(blocking=True)
            copied.record()
        times = StepTimes(self.began, self.fetched, time.perf_counter())
        return self.thread.submit(self._exchange, receipt, {**sums, **copies}, copied, times, stop)

    def finish(self, receipt: Receipt, sums: Mapping[str, Any], stop: int) -> StepMetrics:
        return self.finish_later(receipt, sums, stop).result()

    def _exchange(
        self, receipt: Receipt, sums: Mapping[str, Any], copied: Any, times: StepTimes, stop: int
    ) -> StepMetrics:
        # Waiting for the batch costs nothing while the device is still busy with the previous step.
        wait = max(times.fetched - max(times.began, self.device_done), 0)
        if copied:
            torch.cuda.set_device(copied.device)  # otherwise this thread might initialise GPU 0 on every rank
            copied.synchronize()
        self.device_done = time.perf_counter() if copied else times.sent
        numbers = {name: float(value) for name, value in sums.items()}
        mine = (numbers, receipt.tally, receipt.whole_digests.tobytes(), wait, self._memory_mb(), stop)
        all_sums, all_counts, digests, waits, memories, stops = zip(*self.world.gather(mine))
        began = max(times.began, self.all_done)
        self.all_done = time.perf_counter() if self.world.size > 1 else self.device_done
        seconds = self.all_done - began
        clips = sum(map(len, digests)) // 8
        record = {
            "clips": clips,
            **{name: value / clips for name, value in added(all_sums).items()},
            "seconds": round(seconds, 6),
            "data_wait": round(min(max(waits), seconds), 6),
            "memory_mb": sum(memories),
            "digest": xxhash.xxh3_64_hexdigest(b"".join(digests)),
            "counts": added(all_counts),
        }
        return record, strongest(stops)

    def _memory_mb(self) -> int:
        """Returns the latest measurement. Measuring many workers takes longer than a step, so a thread does it."""
        if time.perf_counter() >= self.memory_due:
            self.memory_due = math.inf
            # It holds no lock that a worker would want, so workers may be forked while it runs.
            threading.Thread(target=self._measure_memory, daemon=True).start()
        return self.memory_mb

    def _measure_memory(self) -> None:
        """Measures this process and its workers.

        It schedules the next measurement so as to use at most 1% of a core.
        """
        began = time.perf_counter()
        with suppress(psutil.Error, OSError):  # such as too many open files, which the loop reports
            self.memory_mb = _megabytes([psutil.Process(), *psutil.Process().children(recursive=True)])
        self.memory_due = began + 100 * (time.perf_counter() - began)


def _megabytes(processes: list[psutil.Process]) -> int:
    """Returns the total memory of the processes in MB, counting shared pages once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total // 10**6
