"""What the four loaders share: DataLoader's options, the receipt check and a clean shutdown."""

import gc
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.util import Finalize
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch.utils.data import DataLoader, Dataset

from pipeline.common.processes import STOP_SIGNALS, follow_parent, keep_freed_memory
from pipeline.errors import MappingError, UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.limits import batch_memory, require_open_files
from pipeline.loading.loader.lost_workers import explain_loss
from pipeline.loading.loader.receipts import check_receipt, warn_of_damage
from pipeline.loading.loader.worker import Worker
from pipeline.settings import Settings
from pipeline.video.opened import close_idle

START_SECONDS = 60  # allowed for workers to start, on top of the timeout


class Loader(Settings):
    """Runs the workers that build batches. A subclass decides how plans reach them."""

    # The processes that build batches, on each rank. Validation has the same number of its own, which are idle during
    # training.
    num_workers: NonNegativeInt = 2
    # The batches that each worker builds ahead. `cache=ahead` raises it where batches are small, to at most 16.
    prefetch_factor: PositiveInt | None = 2
    pin_memory: bool = True  # pins batches for a quicker copy to the GPU. It does nothing on a CPU.
    timeout: Annotated[float, Field(ge=0, le=1e6)] = 300  # the seconds allowed for reading one file, or 0 for no limit
    # How workers start, or null for Python's default. Under `spawn` and `forkserver`, each worker has its own copy of
    # the catalog, unless the catalog is a saved one.
    multiprocessing_context: Literal["fork", "spawn", "forkserver"] | None = None

    def deliver(self, worker: Worker, steps: range) -> Iterable[Iterable[Any]]:
        """Yields the DataLoaders that produce these steps. The caller exhausts each before it asks for the next."""
        raise NotImplementedError

    def check(self, builder: BatchBuilder) -> None:
        """Refuses a schedule that this loader cannot serve."""

    def memory(self, builders: Iterable[BatchBuilder], ranks_here: int = 1, *, steps: int = sys.maxsize) -> str:
        """Returns a sentence on the memory that these splits' batches take, all open at once.

        Raises if it is too much.
        """
        # Each worker has some batches waiting, and the frames of one more while it copies them. The loop holds two.
        builders = list(builders)
        held = min(self.num_workers * (max(map(self._prefetch, builders)) + 1) + 2, steps)
        decoded = sum(builder.decoded_bytes for builder in builders) * max(self.num_workers, 1) * ranks_here
        return batch_memory([sum(builder.field_bytes.values()) for builder in builders], held * ranks_here, decoded)

    def _prefetch(self, builder: BatchBuilder) -> int:
        return max(self.prefetch_factor or 2, builder.cache_choice.least_prefetch(builder.filler))

    def dataloader(self, dataset: Dataset, sampler: Iterable[Any] | None = None, *, persistent: bool) -> DataLoader:
        options: dict[str, Any] = {
            "prefetch_factor": self.prefetch_factor,
            "multiprocessing_context": self.multiprocessing_context,
            "persistent_workers": persistent,
            "timeout": self.timeout and 2 * self.timeout + START_SECONDS,  # in case the worker's own watchdog is stuck
        }
        return DataLoader(
            dataset,
            batch_size=None,
            sampler=sampler,
            collate_fn=_unchanged,
            num_workers=self.num_workers,
            worker_init_fn=_start_worker,
            pin_memory=self.pin_memory and torch.cuda.is_available(),
            generator=torch.Generator(),  # or each iterator would draw from the generator that dropout uses
            **(options if self.num_workers else {}),
        )

    @contextmanager
    def open(self, builder: BatchBuilder, steps: range) -> Iterator[Iterator[Batch]]:
        """Yields an iterator over these steps' batches, each checked against the schedule.

        No worker outlives the block.
        """
        self.check(builder)
        require_open_files(self.num_workers)
        filler = builder.cache_choice.serve(builder.filler, steps, max(self.num_workers, 1))
        worker = Worker(builder, self.timeout, self.num_workers, steps.stop, filler)
        running: list[Any] = []

        def close() -> None:
            worker.closed.value = True
            close_idle()
            if self.num_workers and running:
                running[0]._shutdown_workers()  # there is no public way, short of garbage collection
                for process in running[0]._workers:
                    process.kill()

        def received() -> Iterator[Any]:
            loader = self.model_copy(update={"prefetch_factor": self._prefetch(builder)})
            for dataloader in loader.deliver(worker, steps) if steps else ():
                # Workers start with the stop signals blocked. If the whole process group gets one, they must stay alive
                # until the main process has saved the run.
                before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
                try:
                    running[:] = [iter(dataloader)]
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, before)
                yield from filter(None, running[0])

        def checked() -> Iterator[Batch]:
            arrivals = received()
            waiting = defaultdict[int, list[Any]](list)
            named: set[str] = set()
            for step in steps:
                if worker.closed.value:
                    raise UserError("This loader is closed. Take its batches inside the `with` block that opened it.")
                if not (pending := waiting[step % worker.count]):
                    pending += next(arrivals, [MappingError(f"The loader ended before step {step}.")])
                batch = pending.pop(0)
                if isinstance(batch, UserError):
                    raise batch
                check_receipt(batch.receipt, builder, step)
                warn_of_damage(batch.receipt, named)
                yield batch

        with ExitStack() as stack:
            # `Finalize` also runs if the process exits with the block still open. `atexit` would not, in a spawned
            # rank. It must run before the queues close (priority 10), or shutdown would wait 5 s in vain for each
            # worker.
            stack.callback(Finalize(None, close, exitpriority=20))
            try:
                yield checked()
            except (RuntimeError, ConnectionError, EOFError) as error:
                if "DataLoader timed out" in str(error):
                    raise UserError("No worker answered. Check the storage, or raise loader.timeout.") from None
                codes = [process.exitcode for iterator in running for process in getattr(iterator, "_workers", [])]
                if any(codes):
                    raise UserError(explain_loss(codes, self.multiprocessing_context)) from None
                raise


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(number: int) -> None:
    follow_parent()
    keep_freed_memory()
    gc.freeze()  # a collection would write to, and so copy, every object inherited from the parent
