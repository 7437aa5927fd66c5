"""An epoch's whole mapping as a table, for the two loaders that hand one to their workers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import PositiveFloat
from torch.utils.data import Dataset

from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.loader.processes import ProcessLoader
from pipeline.loading.loader.worker import Worker
from pipeline.plans import BatchPlan
from pipeline.sampling.schedule import Schedule


def row_layout(schedule: Schedule) -> np.dtype:
    clips = max(map(schedule.batch_length, schedule.order.steps_of_largest_batches()))
    head = [(name, np.int64, ()) for name in ("step", "epoch", "seed", "clips", "length")]
    body = [("items", np.int64, (clips,)), ("frames", np.int64, (clips, schedule.clip.longest))]
    return np.dtype([*head, *body, ("padded", bool, (clips,)), ("starts", np.int64, (clips,))])


def table_bytes(schedule: Schedule) -> int:
    return schedule.steps_per_epoch * row_layout(schedule).itemsize


class MappingTable(Dataset):
    """A row for each step of one epoch, kept in `memory`. `table[steps]` gives those rows' batches."""

    def __init__(self, worker: Worker, memory: Any) -> None:
        self.worker = worker
        self.memory = memory
        self.schedule = worker.builder.schedule
        self.layout = row_layout(self.schedule)

    def _row(self, step: int) -> Any:
        # Make a new view each time, because a stored view would be pickled as a copy for a spawned worker.
        return np.frombuffer(self.memory, self.layout)[step % self.schedule.steps_per_epoch]

    def write(self, steps: range) -> None:
        for step in steps:
            plan = self.schedule[step]
            row = self._row(step)
            row["step"] = plan.step
            row["epoch"] = plan.epoch
            row["seed"] = plan.seed
            row["clips"], row["length"] = clips, length = plan.frames.shape
            row["items"][:clips] = plan.items
            row["padded"][:clips] = plan.padded
            row["starts"][:clips] = plan.starts
            row["frames"][:clips, :length] = plan.frames

    def __getitem__(self, steps: range) -> list[Any]:
        return self.worker[[self._plan(step) for step in steps]]

    def _plan(self, step: int) -> BatchPlan:
        planned_step, epoch, seed, clips, length, items, frames, padded, starts = self._row(step).item()
        return BatchPlan(
            planned_step, epoch, seed, items[:clips], frames[:clips, :length], padded[:clips], starts[:clips]
        )


class TableLoader(ProcessLoader):
    max_table_mb: PositiveFloat = 256  # the largest mapping of an epoch that the loader will hold

    def check(self, builder: BatchBuilder) -> None:
        if (megabytes := table_bytes(builder.schedule) / 1e6) > self.max_table_mb:
            raise UserError(
                f"An epoch's mapping takes {megabytes:,.0f} MB, over loader.max_table_mb ({self.max_table_mb:g}). "
                "Shorten the epoch with steps_per_epoch, or use loader=sampler_driven or loader=streaming."
            )

    def epochs(self, schedule: Schedule, steps: range) -> Iterator[range]:
        """Splits `steps` at the ends of epochs."""
        size = schedule.steps_per_epoch
        for begin in range(steps.start - steps.start % size, steps.stop, size):
            yield range(max(begin, steps.start), min(begin + size, steps.stop))
