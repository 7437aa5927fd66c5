"""Which of a stream's frames go with a clip's own."""

import numpy as np

from pipeline.common.clock import frame_times, frames_shown
from pipeline.records import Catalog
from pipeline.seeding import Ints


def frames_at(catalog: Catalog, name: str, items: Ints, frames: Ints) -> tuple[Ints, np.ndarray]:
    """The stream's `[B, T]` frames that go with these frames of the items, and for each whether it had to be held.

    Frame 7 at 30 a second is shown at 0.233 s. A camera of 10 a second then still shows its frame 2.
    """
    stream = catalog.streams[name]
    found = frames + stream.offsets[items, None].astype(np.int64)
    for row in np.flatnonzero(~stream.in_step[items]).tolist():
        item = items[row]
        times = frame_times(catalog.stored(item).index, frames[row]) + stream.offsets[item]
        found[row] = frames_shown(stream.files.stored(item).index, times)
    return held(stream.files, items, found)


def held(catalog: Catalog, items: Ints, frames: Ints) -> tuple[Ints, np.ndarray]:
    """Keeps `[B, T]` frames within their items, and says which lay outside."""
    firsts = catalog.firsts[items, None]
    inside = np.clip(frames, firsts, firsts + catalog.lengths[items, None] - 1)
    return inside, inside != frames
