"""Tells a remote store what a worker's next steps will read, so it can prefetch. A wrong guess only costs time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.loading.draft import RankShard
from pipeline.loading.reads import FrameCache
from pipeline.records import Catalog
from pipeline.storage.base import StoredPath, Want

STEPS, CLIPS = 2, 16  # look ahead at least this many steps, including the current one, and this many clips


def fetch_ahead(share: RankShard, cache: FrameCache | None, steps: range) -> None:
    whole = share.context.catalog
    for items in whole.parts().values() or [range(len(whole))]:
        catalog, _ = whole.owner(items.start)
        if isinstance(catalog.root, StoredPath) and catalog.root.store.remote:
            catalog.root.store.expect(_wants(share, cache, catalog, items.start, steps))


def _wants(share: RankShard, cache: FrameCache | None, catalog: Catalog, first: int, steps: range) -> Iterator[Want]:
    """Yields what these steps will read from one dataset, whose item 0 is the schedule's item `first`."""
    clips = 0
    for count, step in enumerate(steps):
        if count >= STEPS and clips >= CLIPS:
            return
        plan = share.context.schedule[step]
        slots = share.slots(plan)
        items = plan.items[slots.start : slots.stop] - first
        needs = share.needs(plan)
        frames = needs.frames[slots.start : slots.stop]
        clips += max(len(items), 1)
        for item in np.unique(items[(items >= 0) & (items < len(catalog))]).tolist():
            for stream, columns in needs.streams.items():
                files = catalog.stream(stream)
                if not (cache and cache.has_item(files, item)):
                    path: Any = files.root / files.path(item)
                    wanted = np.unique(frames[items == item, columns])
                    yield from files.reader.wants(path, files.stored(item).index, wanted)
