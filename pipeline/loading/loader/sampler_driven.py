"""`loader=sampler_driven`."""

from collections.abc import Iterator

from torch.utils.data import DataLoader

from pipeline.loading.loader.processes import ProcessLoader
from pipeline.loading.loader.worker import Worker
from pipeline.plans import BatchPlan


class SamplerDriven(ProcessLoader):
    """The main process plans, and each plan travels through DataLoader's index queue to persistent workers.

    One iterator serves the whole run, so the workers read ahead across epochs, unless training may change the schedule.
    """

    def deliver(self, worker: Worker, steps: range) -> Iterator[DataLoader]:
        plans = Plans(worker)
        dataloader = self.dataloader(worker, plans, persistent=True)
        for stretch in worker.builder.schedule.stretches(steps):
            plans.steps = stretch
            yield dataloader


class Plans:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.steps = range(0)

    def __iter__(self) -> Iterator[list[BatchPlan]]:
        for task in self.worker.tasks(self.steps):
            yield [self.worker.builder.schedule[step] for step in task]
