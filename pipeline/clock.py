"""From times on a player's clock to frame numbers."""

import math

import numpy as np

from pipeline.errors import UserError
from pipeline.records import Entry, FileIndex

TOLERANCE = 1e-3  # seconds: times in annotations and in containers are both rounded


def segment_frames(entry: Entry, index: FileIndex) -> range:
    """The frames shown from `start` up to, but not at, `end`."""
    if entry.start is None and entry.end is None:
        return range(index.length)
    if not index.rate:
        raise UserError(f"{entry.path} has no timestamps, so it cannot have a start or an end. Drop those columns.")

    def frames_before(seconds: float) -> int:
        if index.times:
            return int(np.searchsorted(index.times, seconds - TOLERANCE))
        return min(max(math.ceil((seconds - TOLERANCE) * index.rate), 0), index.length)

    return range(frames_before(entry.start or 0), index.length if entry.end is None else frames_before(entry.end))
