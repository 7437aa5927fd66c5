"""What all loaders share: their options, and the check of each receipt. A subclass is an executor of plans."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.filler import Filler
from pipeline.loading.limits import batch_memory
from pipeline.loading.loader.receipts import check_receipt, warn_of_damage
from pipeline.loading.resources import Resources
from pipeline.settings import Settings

log = logging.getLogger(__name__)


class Loader(Settings):
    """Runs the workers that build batches. A subclass decides what a worker is, and how plans reach it."""

    worker_bytes: ClassVar[int] = 2**26  # the memory that a worker needs for itself

    # The processes or threads that build batches, on each rank. Validation has the same number of its own, which are
    # idle during training. `auto` takes one for each free core, as far as the memory goes.
    num_workers: NonNegativeInt | Literal["auto"] = "auto"
    # The batches that each worker builds ahead. Decoding ahead raises it where batches are small, to at most 16.
    prefetch_factor: PositiveInt | None = 2
    pin_memory: bool = True  # pins batches for a quicker copy to the GPU. It does nothing on a CPU.
    timeout: Annotated[float, Field(ge=0, le=1e6)] = 300  # the seconds allowed for reading one file, or 0 for no limit
    # How worker processes start, or null for Python's default. Under `spawn` and `forkserver`, each has its own copy of
    # the catalog, unless the catalog is a saved one.
    multiprocessing_context: Literal["fork", "spawn", "forkserver"] | None = None

    def execute(self, builder: BatchBuilder, filler: Filler, steps: range) -> AbstractContextManager[Iterator[Batch]]:
        """Builds these steps' batches, and gives them in order. No worker may outlive the block."""
        raise NotImplementedError

    def check(self, builder: BatchBuilder) -> None:
        """Refuses a schedule that this loader cannot serve."""

    @property
    def workers(self) -> int:
        """The number of workers. While `auto` has not been settled, it is the least that `auto` can choose."""
        return 0 if self.num_workers == "auto" else self.num_workers

    def with_workers(self, builders: list[BatchBuilder], steps: int, resources: Resources) -> "Loader":
        """Returns a loader whose number of workers is settled: one for each core, if their batches fit in memory."""
        if self.num_workers != "auto":
            return self
        for count in range(min(resources.workers, steps), 0, -1):
            loader = self.model_copy(update={"num_workers": count})
            if loader.memory_bytes(builders) <= resources.memory:
                return loader
        return self.model_copy(update={"num_workers": 0})

    def memory_bytes(self, builders: list[BatchBuilder]) -> int:
        """Returns roughly the memory of one rank's workers and batches."""
        sizes = [size for builder in builders for size in builder.field_bytes.values()]
        if self.pin_memory and torch.cuda.is_available():  # torch rounds pinned memory up to a power of two
            sizes += [1 << (size - 1).bit_length() for size in sizes]
        per_worker = sum(builder.decoded_bytes + self.worker_bytes for builder in builders)
        return sum(sizes) * self._batches_held(builders) + per_worker * self.workers

    def memory(self, builders: Iterable[BatchBuilder], ranks_here: int = 1, *, steps: int = sys.maxsize) -> str:
        """Returns a sentence on the memory that these splits' batches take, all open at once.

        Raises if it is too much.
        """
        builders = list(builders)
        held = min(self._batches_held(builders), steps)
        decoded = sum(builder.decoded_bytes for builder in builders) * max(self.workers, 1) * ranks_here
        return batch_memory([sum(builder.field_bytes.values()) for builder in builders], held * ranks_here, decoded)

    def _batches_held(self, builders: list[BatchBuilder]) -> int:
        # Each worker has some batches waiting, and the frames of one more while it copies them. The loop holds two.
        return self.workers * (max(map(self._prefetch, builders)) + 1) + 2

    def _prefetch(self, builder: BatchBuilder) -> int:
        return max(self.prefetch_factor or 2, builder.cache_choice.least_prefetch(builder.filler))

    @contextmanager
    def open(self, builder: BatchBuilder, steps: range) -> Iterator[Iterator[Batch]]:
        """Yields an iterator over these steps' batches, each checked against the schedule.

        No worker outlives the block.
        """
        self.check(builder)
        loader = self.model_copy(update={"prefetch_factor": self._prefetch(builder)})
        if self.num_workers == "auto":
            loader = loader.with_workers([builder], len(steps), Resources.of_rank(builder.world_size))
        filler = builder.cache_choice.serve(builder.filler, steps, max(loader.workers, 1))
        is_open = True

        def checked(batches: Iterator[Batch]) -> Iterator[Batch]:
            named: set[str] = set()
            has_given_way = False
            for step in steps:
                if not is_open:
                    raise UserError("This loader is closed. Take its batches inside the `with` block that opened it.")
                batch = next(batches)
                check_receipt(batch.receipt, builder, step)
                warn_of_damage(batch.receipt, named)
                if batch.receipt.counts.get("cache_gave_way") and not has_given_way:
                    has_given_way = True
                    log.warning("The disk or the memory ran short, so the cache gave its room back. No batch changes.")
                yield batch

        with loader.execute(builder, filler, steps) as batches:
            try:
                yield checked(batches)
            finally:
                is_open = False
