"""What a worker's next steps will read, for a store that fetches ahead. A wrong guess costs time, and nothing else."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pipeline.loading.cache_entry import CacheEntry
from pipeline.stores import StoredPath, Want

if TYPE_CHECKING:
    from pipeline.loading.builder import BatchBuilder

STEPS, CLIPS = 2, 16  # it looks at least this many steps ahead, counting the one at hand, and this many clips


def wants(builder: "BatchBuilder", root: StoredPath, steps: range) -> Iterator[Want]:
    catalog, clips = builder.catalog, 0
    for count, step in enumerate(steps):
        if count >= STEPS and clips >= CLIPS:
            return
        try:
            plan = builder.schedule[step]
        except LookupError:  # it cannot be planned yet
            return
        slots = plan.slots(builder.rank, builder.world_size)
        items, frames = (each[slots.start : slots.stop] for each in (plan.items, builder.needs(plan).frames))
        clips += max(len(items), 1)
        for item in np.unique(items).tolist():
            if not (builder.cache and CacheEntry(builder.cache.folder, catalog, item).path.exists()):
                wanted = np.unique(frames[items == item])
                yield from catalog.reader.wants(root / catalog.path(item), catalog.stored(item).index, wanted)
