"""The main process plans, and each plan travels through DataLoader's index queue.

One iterator serves the whole run, so the workers read ahead across epochs.
"""

from collections.abc import Iterator

from torch.utils.data import DataLoader

from pipeline.loading.loader import Loader, Worker


class SamplerDriven(Loader):
    def deliver(self, worker: Worker, steps: range) -> Iterator[DataLoader]:
        plans = (None if step is None else worker.builder.schedule[step] for step in self.in_turn(steps))
        yield self.dataloader(worker, plans, persistent=True)
