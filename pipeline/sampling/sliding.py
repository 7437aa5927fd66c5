"""Where the windows of a recording lie. Validation and `predict --timeline` use the same ones."""

from typing import Any

import numpy as np

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.clips.dense import Dense, on_screen
from pipeline.seeding import Ints


def counted(counts: Ints) -> tuple[Ints, Ints]:
    """Counts to each of these numbers in turn. 2 and 3 give whose turn it is, 0 0 1 1 1, and the count, 0 1 0 1 2."""
    turns = np.arange(len(counts)).repeat(counts)
    return turns, np.arange(len(turns)) - (counts.cumsum() - counts)[turns]


def clip_frames(catalog: Catalog, item: int | Ints, clip: Dense) -> Any:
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


def all_window_starts(catalog: Catalog, items: Ints, clip: Dense, counts: Ints) -> tuple[Ints, Ints]:
    """The default `window_starts` of many items at once: each window's place among the items, and its start."""
    half = max(clip.frames // 2, 1)
    steps = np.full(len(items), half * clip.stride)
    uneven = {}
    if clip.fps:
        steps = np.maximum(np.rint(half / clip.fps * catalog.rates[items]), 1).astype(np.int64)
        for place in np.flatnonzero(catalog.irregular[items]).tolist():
            uneven[place] = window_starts(catalog, items[place], clip, counts[place])
    windows = -(-(counts - 1) // steps) + 1
    windows[list(uneven)] = list(map(len, uneven.values()))
    places, numbers = counted(windows)
    starts = np.minimum(numbers * steps[places], counts[places] - 1)
    for place, own in uneven.items():
        begin = places.searchsorted(place)
        starts[begin : begin + len(own)] = own
    return places, starts


def spread_windows(catalog: Catalog, item: int, clip: Clip, length: int, step: float | None) -> Ints:
    """`[N, T]` frames, for a clip that spreads over a whole item. Each window is an item of `length` frames to it."""
    length = min(length, int(catalog.lengths[item]))
    window = catalog.with_values(lengths=np.full_like(catalog.lengths, length))
    middle = np.maximum(clip.start_counts(window)[[item]] - 1, 0) // 2  # as validation takes its one view
    offsets = clip.offsets(window, np.array([item]), middle, 0, 0)
    offsets = offsets % length if clip.short == "loop" else np.minimum(offsets, length - 1)
    starts = window_starts(catalog, item, Dense(frames=length), catalog.lengths[item] - length + 1, step)
    return starts[:, None] + offsets
