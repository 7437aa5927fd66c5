"""Finds the frames of a stream that go with a clip's frames."""

import numpy as np

from pipeline.common.clock import frame_times, frames_shown
from pipeline.records import Catalog
from pipeline.seeding import Ints


def frames_at(catalog: Catalog, name: str, items: Ints, frames: Ints) -> tuple[Ints, np.ndarray]:
    """Returns the stream's `[B, T]` frames for these frames of the items, and whether each was out of range.

    Frame 7 at 30 a second is shown at 0.233 s. A camera of 10 a second then still shows its frame 2.
    """
    stream = catalog.streams[name]
    stream_frames = frames + stream.offsets[items, None].astype(np.int64)
    for row in np.flatnonzero(~stream.in_step[items]).tolist():
        item = items[row]
        times = frame_times(catalog.stored(item).index, frames[row]) + stream.offsets[item]
        stream_frames[row] = frames_shown(stream.files.stored(item).index, times)
    return held(stream.files, items, stream_frames)


def held(catalog: Catalog, items: Ints, frames: Ints) -> tuple[Ints, np.ndarray]:
    """Clamps `[B, T]` frames to their items. Returns the clamped frames, and which ones lay outside."""
    firsts = catalog.firsts[items, None]
    inside = np.clip(frames, firsts, firsts + catalog.lengths[items, None] - 1)
    return inside, inside != frames
