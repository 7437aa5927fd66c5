"""What the four loaders with worker processes share: DataLoader's options, and a clean shutdown."""

import gc
import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.util import Finalize
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from pipeline.common.processes import STOP_SIGNALS, follow_parent, keep_freed_memory
from pipeline.errors import MappingError, UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.filler import Filler
from pipeline.loading.limits import require_open_files
from pipeline.loading.loader.base import Loader
from pipeline.loading.loader.lost_workers import explain_loss
from pipeline.loading.loader.worker import Worker
from pipeline.video.opened import close_idle

START_SECONDS = 60  # allowed for workers to start, on top of the timeout


class ProcessLoader(Loader):
    """Builds batches in DataLoader's workers. A subclass decides how plans reach them."""

    def deliver(self, worker: Worker, steps: range) -> Iterable[Iterable[Any]]:
        """Yields the DataLoaders that produce these steps. The caller exhausts each before it asks for the next."""
        raise NotImplementedError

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
            num_workers=self.workers,
            worker_init_fn=_start_worker,
            pin_memory=self.pin_memory and torch.cuda.is_available(),
            generator=torch.Generator(),  # or each iterator would draw from the generator that dropout uses
            **(options if self.workers else {}),
        )

    @contextmanager
    def execute(self, builder: BatchBuilder, filler: Filler, steps: range) -> Iterator[Iterator[Batch]]:
        require_open_files(self.workers)
        worker = Worker(builder, self.timeout, self.workers, steps.stop, filler)
        running: list[Any] = []

        def close() -> None:
            worker.closed.value = True
            close_idle()
            if self.workers and running:
                running[0]._shutdown_workers()  # there is no public way, short of garbage collection
                for process in running[0]._workers:
                    process.kill()

        def received() -> Iterator[Any]:
            for dataloader in self.deliver(worker, steps) if steps else ():
                # Workers start with the stop signals blocked. If the whole process group gets one, they must stay alive
                # until the main process has saved the run.
                before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
                try:
                    running[:] = [iter(dataloader)]
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, before)
                yield from filter(None, running[0])

        def in_order() -> Iterator[Batch]:
            arrivals = received()
            waiting = defaultdict[int, list[Any]](list)
            for step in steps:
                if not (pending := waiting[step % worker.count]):
                    pending += next(arrivals, [MappingError(f"The loader ended before step {step}.")])
                batch = pending.pop(0)
                if isinstance(batch, UserError):
                    raise batch
                yield batch

        with ExitStack() as stack:
            # `Finalize` also runs if the process exits with the block still open. `atexit` would not, in a spawned
            # rank. It must run before the queues close (priority 10), or shutdown would wait 5 s in vain for each
            # worker.
            stack.callback(Finalize(None, close, exitpriority=20))
            try:
                yield in_order()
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
