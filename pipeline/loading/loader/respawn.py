"""`loader=respawn`."""

from collections.abc import Iterator

from torch.utils.data import DataLoader

from pipeline.loading.loader.table import MappingTable, TableLoader, table_bytes
from pipeline.loading.loader.worker import Worker


class Respawn(TableLoader):
    """Each epoch starts new workers, which get a copy of its mapping.

    This is the simplest loader, and it has the longest wait at the start of an epoch.
    """

    def deliver(self, worker: Worker, steps: range) -> Iterator[DataLoader]:
        table = MappingTable(worker, bytearray(table_bytes(worker.builder.schedule)))
        for epoch in self.epochs(table.schedule, steps):
            table.write(epoch)
            yield self.dataloader(table, list(worker.tasks(epoch)), persistent=False)
