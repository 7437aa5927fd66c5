"""What a worker's next steps will read, for a store that fetches ahead. A wrong guess costs time, and nothing else."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.loading.cache.entry import CacheEntry
from pipeline.records import Catalog
from pipeline.storage.base import StoredPath, Want

if TYPE_CHECKING:
    from pipeline.loading.builder import BatchBuilder

STEPS, CLIPS = 2, 16  # it looks at least this many steps ahead, counting the one at hand, and this many clips


def fetch_ahead(builder: "BatchBuilder", steps: range) -> None:
    for items in builder.catalog.parts().values() or [range(len(builder.catalog))]:
        catalog, _ = builder.catalog.owner(items.start)
        if isinstance(catalog.root, StoredPath) and catalog.root.store.remote:
            catalog.root.store.expect(_wants(builder, catalog, items.start, steps))


def _wants(builder: "BatchBuilder", catalog: Catalog, first: int, steps: range) -> Iterator[Want]:
    """Of a catalog whose item 0 is the builder's item `first`."""
    clips = 0
    for count, step in enumerate(steps):
        if count >= STEPS and clips >= CLIPS:
            return
        plan = builder.schedule[step]
        slots = plan.slots(builder.rank, builder.world_size)
        items, frames = (each[slots.start : slots.stop] for each in (plan.items - first, builder.needs(plan).frames))
        clips += max(len(items), 1)
        for item in np.unique(items[(items >= 0) & (items < len(catalog))]).tolist():
            if not (builder.cache and CacheEntry(builder.cache.folder, catalog, item).path.exists()):
                wanted = np.unique(frames[items == item])
                path: Any = catalog.root / catalog.path(item)
                yield from catalog.reader.wants(path, catalog.stored(item).index, wanted)
