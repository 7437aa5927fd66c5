"""`loader=persistent_shared`."""

import multiprocessing
from collections.abc import Iterator

from torch.utils.data import DataLoader

from pipeline.loading.loader.table import MappingTable, TableLoader, table_bytes
from pipeline.loading.loader.worker import Worker


class PersistentShared(TableLoader):
    """Persistent workers read the epoch's mapping from shared memory. Each epoch begins with a wait for one batch.

    The mapping is rewritten only between iterators. While one is running, workers that read ahead could see a mix of
    two epochs' mappings.
    """

    def deliver(self, worker: Worker, steps: range) -> Iterator[DataLoader]:
        table = MappingTable(worker, multiprocessing.RawArray("B", table_bytes(worker.builder.schedule)))
        order: list[range] = []
        dataloader = self.dataloader(table, order, persistent=True)
        for epoch in self.epochs(table.schedule, steps):
            table.write(epoch)
            order[:] = worker.tasks(epoch)
            yield dataloader
