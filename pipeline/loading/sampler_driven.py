"""The main process plans, and each plan travels through DataLoader's index queue.

One iterator serves the whole run, so the workers read ahead across epochs.
"""

from collections.abc import Iterator

from torch.utils.data import DataLoader

from pipeline.loading.loader import Loader, Worker


class SamplerDriven(Loader):
    def deliver(self, worker: Worker, steps: range) -> Iterator[DataLoader]:
        plans = ([worker.builder.schedule[step] for step in task] for task in worker.tasks(steps))
        yield self.dataloader(worker, plans, persistent=True)
