"""Places sliding windows on a recording. Validation and `predict --timeline` use the same ones."""

from typing import Any

import numpy as np

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.clips.dense import Dense, on_screen
from pipeline.seeding import Ints


def counted(counts: Ints) -> tuple[Ints, Ints]:
    """Returns the group of each element and its position in that group, for groups of these sizes.

    The sizes 2 and 3 give the groups 0 0 1 1 1, and the positions 0 1 0 1 2.
    """
    groups = np.arange(len(counts)).repeat(counts)
    return groups, np.arange(len(groups)) - (counts.cumsum() - counts)[groups]


def clip_frames(catalog: Catalog, item: int | Ints, clip: Dense) -> Any:
    """Returns how many of the item's frames a clip lasts for: 8 frames at stride 2 last for 16."""
    return clip.frames * (catalog.rates[item] / clip.fps if clip.fps else clip.stride)


def window_starts(catalog: Catalog, item: int, clip: Dense, count: int, step: float | None = None) -> Ints:
    """Returns the starts of an item's windows: one every `step` seconds, and the last of its `count` starts.

    By default the windows are half a clip apart.
    """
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
    """Computes the default `window_starts` of many items at once.

    Returns each window's item, as a position in `items`, and each window's start.
    """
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
    for place, item_starts in uneven.items():
        begin = places.searchsorted(place)
        starts[begin : begin + len(item_starts)] = item_starts
    return places, starts


def spread_windows(catalog: Catalog, item: int, clip: Clip, length: int, step: float | None) -> Ints:
    """Returns the `[N, T]` frames of N windows, for a kind of clip that spreads over a whole item.

    The clip treats each window as an item of `length` frames.
    """
    length = min(length, int(catalog.lengths[item]))
    window = catalog.with_values(lengths=np.full_like(catalog.lengths, length))
    middle = np.maximum(clip.start_counts(window)[[item]] - 1, 0) // 2  # like validation's single view
    offsets = clip.offsets(window, np.array([item]), middle, 0, 0)
    offsets = offsets % length if clip.short == "loop" else np.minimum(offsets, length - 1)
    starts = window_starts(catalog, item, Dense(frames=length), catalog.lengths[item] - length + 1, step)
    return starts[:, None] + offsets
