"""`loader=threads`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from multiprocessing.util import Finalize
from queue import Empty, SimpleQueue

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from pipeline.common.processes import Watchdog
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.filler import Filler
from pipeline.loading.in_threads import LoaderThread
from pipeline.loading.loader.base import Loader
from pipeline.plans import BatchPlan
from pipeline.video.opened import close_idle

CLOSING_SECONDS = 5  # for a thread to finish the file that it is reading


class Threads(Loader):
    """Threads of the training process build the batches. No process is started, and nothing is held twice.

    Decoding and resizing run in parallel, but Python code does not, so fields and transforms that are mostly Python are
    quicker in processes.
    """

    worker_bytes = 0

    @contextmanager
    def execute(self, builder: BatchBuilder, filler: Filler, steps: range) -> Iterator[Iterator[Batch]]:
        threads = [BuilderThread(self, builder, filler.for_thread(), steps) for _ in range(max(self.workers, 1))]

        def in_order() -> Iterator[Batch]:
            for stretch in builder.schedule.stretches(steps):
                unsent = iter(stretch)
                for step in islice(unsent, len(threads) * (self.prefetch_factor or 2)):
                    threads[step % len(threads)].plans.put(builder.schedule[step])
                for step in stretch:
                    batch = threads[step % len(threads)].next_batch()
                    for later in islice(unsent, 1):
                        threads[later % len(threads)].plans.put(builder.schedule[later])
                    yield batch

        def close() -> None:
            for thread in threads:
                thread.is_closed = True
                thread.plans.put(None)
            for thread in filter(BuilderThread.is_alive, threads):
                thread.join(CLOSING_SECONDS)
            close_idle()

        with ExitStack() as stack:
            stack.callback(Finalize(None, close, exitpriority=20))  # which also runs if Python exits within the block
            for thread in threads:
                thread.start()
            yield in_order()


class BuilderThread(LoaderThread):
    """Builds the batch of each plan that it is given. It is a daemon, because a read may hang for ever."""

    def __init__(self, loader: Loader, builder: BatchBuilder, filler: Filler, steps: range) -> None:
        super().__init__(daemon=True)
        self.builder = builder
        self.filler = filler
        self.workers = loader.workers
        self.stop = steps.stop
        self.gpu = torch.cuda.current_device() if loader.pin_memory and torch.cuda.is_available() else None
        self.is_closed = False
        self.watchdog = Watchdog(loader.timeout, "loader.timeout", lambda: self.is_closed)
        self.plans: SimpleQueue[BatchPlan | None] = SimpleQueue()
        self.results: SimpleQueue[Batch | BaseException] = SimpleQueue()

    def run(self) -> None:
        # Each thread keeps to one core. torch.set_num_threads would also change what the training loop gets.
        torch.get_num_threads()  # torch sets a thread's count at its first use, which must come before ours
        threadpool_limits(1, "openmp")
        while (plan := self.plans.get()) and not self.is_closed:
            try:
                self.results.put(self._build(plan))
            except BaseException as error:
                self.results.put(error)

    def _build(self, plan: BatchPlan) -> Batch:
        self.watchdog.reading(self.watchdog.path)
        end = min(self.stop, self.builder.schedule.horizon(plan.step))
        self.builder.expect(range(plan.step, end, max(self.workers, 1)))
        batch = Batch.of(*self.builder.build(plan, np.empty, self.watchdog.reading, self.filler))
        batch.receipt.worker = plan.step % self.workers if self.workers else None
        if self.gpu is None:
            return batch
        with torch.cuda.device(self.gpu):
            return batch.pin_memory()

    def next_batch(self) -> Batch:
        self.watchdog.reading(self.watchdog.path)  # the time that the thread spent idle does not count
        while True:
            try:
                result = self.results.get(timeout=0.1)
            except Empty:
                self.watchdog.raise_if_overdue()
                continue
            if isinstance(result, BaseException):
                raise result
            return result
