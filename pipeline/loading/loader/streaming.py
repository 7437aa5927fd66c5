"""`loader=streaming`."""

import multiprocessing
from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pipeline.loading.loader.processes import ProcessLoader
from pipeline.loading.loader.worker import Worker


class Streaming(ProcessLoader):
    """Workers plan for themselves. Worker w of W computes steps w, w + W, ... from its own copy of the schedule."""

    def deliver(self, worker: Worker, steps: range) -> Iterator[DataLoader]:
        stream = StepStream(worker)
        dataloader = self.dataloader(stream, persistent=True)
        for stretch in worker.builder.schedule.stretches(steps):
            stream.bounds[:] = [stretch.start, stretch.stop]
            yield dataloader


class StepStream(IterableDataset):
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.bounds = multiprocessing.RawArray("q", 2)

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        first, stride = (info.id, info.num_workers) if info else (0, 1)
        for task in islice(self.worker.tasks(range(*self.bounds)), first, None, stride):
            yield self.worker[[self.worker.builder.schedule[step] for step in task]]
