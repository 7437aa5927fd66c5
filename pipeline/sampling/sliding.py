"""Where the windows of a recording lie. Validation and `predict --timeline` use the same ones."""

from dataclasses import replace

import numpy as np

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.clips.dense import Dense, on_screen
from pipeline.seeding import Ints


def clip_frames(catalog: Catalog, item: int, clip: Dense) -> float:
    """How many of the item's frames pass during a clip: 8 frames at stride 2 last for 16."""
    return clip.frames * (catalog.rates[item] / clip.fps if clip.fps else clip.stride)


def window_starts(catalog: Catalog, item: int, clip: Dense, count: int, step: float | None = None) -> Ints:
    """Of the item's `count` starts, one every `step` seconds, and the last. By default they are half a clip apart."""
    rate = catalog.rates[item]
    half = max(clip.frames // 2, 1)  # in whole strides, so that windows share frames
    if clip.fps:
        step = step or half / clip.fps
    if step and catalog.irregular[item]:
        times = catalog.times(item)
        starts = on_screen(times, rate, np.arange(times[0], times[count - 1], step))
    else:
        starts = np.arange(0, count, max(round(step * rate), 1) if step else half * clip.stride)
    return np.unique(np.append(starts.clip(0, count - 1), [0, count - 1]))


def spread_windows(catalog: Catalog, item: int, clip: Clip, length: int, step: float | None) -> Ints:
    """`[N, T]` frames, for a clip that spreads over a whole item. Each window is an item of `length` frames to it."""
    length = min(length, int(catalog.lengths[item]))
    window = replace(catalog, lengths=np.full_like(catalog.lengths, length))
    middle = np.maximum(clip.start_counts(window)[[item]] - 1, 0) // 2  # as validation takes its one view
    offsets = clip.offsets(window, np.array([item]), middle, 0, 0)
    offsets = offsets % length if clip.short == "loop" else np.minimum(offsets, length - 1)
    starts = window_starts(catalog, item, Dense(frames=length), catalog.lengths[item] - length + 1, step)
    return starts[:, None] + offsets
