"""The workers' side of a loader."""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from pipeline.common.processes import Watchdog
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.filler import Filler
from pipeline.loading.handover import SMALL, Buffers
from pipeline.plans import BatchPlan


class Worker(Dataset):
    """`worker[plans]` is a list of those plans' batches. Every worker process has a copy."""

    def __init__(
        self, builder: BatchBuilder, timeout: float, count: int, stop: int = 0, filler: Filler | None = None
    ) -> None:
        self.builder = builder
        self.filler = filler
        self.timeout = timeout
        self.count = max(count, 1)
        self.stop = stop
        clips = -(-builder.schedule.batch_length(0) // builder.world_size)
        batch_bytes = max(builder.field_bytes.values())
        self.buffers = Buffers(batch_bytes)
        self.closed = multiprocessing.RawValue("b", False)
        # A trip through DataLoader's queues costs as much as reading a batch of small rows, so a task holds 8 of those.
        self.steps_per_task = 8 if count and clips >= 64 and batch_bytes <= SMALL else 1

    def tasks(self, steps: range) -> Iterator[range]:
        """Groups the steps into tasks, in DataLoader's order, so that step s always goes to worker s mod W."""
        # DataLoader gives its first task to worker 0. To begin with step 5 on 3 workers, two get nothing first.
        for _ in range(steps.start % self.count):
            yield range(0)
        # In a round, each worker gets one task. With 2 workers and 8 steps a task: 0, 2 ... 14, then 1, 3 ... 15.
        round_size = self.count * self.steps_per_task
        for begin in range(steps.start, steps.stop, round_size):
            end = min(begin + round_size, steps.stop)
            for first in range(begin, min(begin + self.count, end)):
                yield range(first, end, self.count)

    def __getitem__(self, plans: list[BatchPlan]) -> list[Any]:
        watchdog = Watchdog(self.timeout, "loader.timeout", lambda: self.closed.value)
        info = get_worker_info()
        results: list[Any] = []

        def work() -> None:
            for plan in plans:
                self.builder.expect(
                    range(plan.step, min(self.stop, self.builder.schedule.horizon(plan.step)), self.count)
                )
                if info:
                    allocate = partial(self.buffers.allocate, info.id, self.count)
                    arrays, receipt = self.builder.build(plan, allocate, watchdog.reading, self.filler)
                    receipt.worker = info.id
                    results.append(self.buffers.parcel(arrays, receipt))
                else:
                    results.append(Batch.of(*self.builder.build(plan, np.empty, watchdog.reading, self.filler)))

        try:
            watchdog.run(work)
        except UserError as error:
            return [*results, error]  # the main process raises it, as DataLoader would wrap it in a traceback
        except StopIteration as error:
            raise RuntimeError("A reader or collate function raised StopIteration") from error
        return results
