"""Measures what reading costs, from three short reads of one item and the keyframes in the indexes."""

import time
from typing import NamedTuple

import numpy as np

from pipeline.loading.builder import BatchBuilder
from pipeline.loading.reads import ReadCallback
from pipeline.records import Catalog
from pipeline.seeding import Ints
from pipeline.storage.base import StoredPath

TIMED_FRAMES, TIMED_BYTES = 24, 2**25  # the most in the longest read
SAMPLE = 32  # the clips whose sizes and keyframes are looked at
SKIPPED = 0.5  # the cost of a frame that only leads up to a wanted one, as a share of a wanted one's


class Costs(NamedTuple):
    """The means for one clip and for its whole item, over all streams."""

    clip_seconds: float
    item_seconds: float
    clip_bytes: float  # of its frames at full size
    item_bytes: float


def read_costs(builder: BatchBuilder, step: int, reading: ReadCallback) -> Costs:
    """Estimates the costs of the clips from this step on."""
    clips: list[tuple[int, dict[str, Ints]]] = []
    for plan in map(builder.schedule.__getitem__, range(step, min(step + 4, builder.schedule.horizon(step)))):
        needs = builder.needs(plan)
        for item, frames in zip(plan.items[: SAMPLE - len(clips)].tolist(), needs.frames):
            clips.append((item, {name: np.unique(frames[columns]) for name, columns in needs.streams.items()}))
    total = np.zeros(4)
    for stream in clips[0][1]:
        files = builder.catalog.stream(stream)
        opening, per_byte = time_reads(builder, clips[0][0], stream, reading)
        for item, wanted in clips:
            frame_bytes = _frame_bytes(files, item)
            clip, whole = len(wanted[stream]) * frame_bytes, files.lengths[item] * frame_bytes
            decoded = clip + SKIPPED * _leading_frames(files, item, wanted[stream]) * frame_bytes
            total += opening + decoded * per_byte, opening + whole * per_byte, clip, whole
    return Costs(*(total / len(clips)).tolist())


def _frame_bytes(files: Catalog, item: int) -> int:
    files, item = files.owner(item)
    return files.reader.cache_codec(files.stored(item).index).layout.itemsize


def time_reads(builder: BatchBuilder, item: int, stream: str, reading: ReadCallback) -> tuple[float, float]:
    """Returns the seconds to open an item and read one frame, and the seconds for each further byte."""
    files = builder.catalog.stream(stream)
    frame_bytes = _frame_bytes(files, item)
    count = min(TIMED_FRAMES, max(TIMED_BYTES // frame_bytes, 2), int(files.lengths[item]))
    seconds = []
    for length in (1, 1, count):
        began = time.perf_counter()
        builder.read(item, files.firsts[item] + np.arange(length), reading, stream)
        seconds.append(time.perf_counter() - began)
    cold, warm, longer = seconds
    # A bucket's first read is the honest one. Elsewhere it mostly pays for starting the libraries.
    root = files.owner(item)[0].root
    opening = cold if isinstance(root, StoredPath) and root.store.remote else min(cold, warm)
    return opening, max(longer - min(cold, warm), 0) / max(count - 1, 1) / frame_bytes


def _leading_frames(files: Catalog, item: int, wanted: Ints) -> int:
    """Counts the unwanted frames that must be decoded to reach the wanted ones."""
    files, item = files.owner(item)
    keyframes = files.reader.keyframe_numbers(files.stored(item).index)
    if not len(keyframes) or not len(wanted):
        return 0
    entries = np.append(0, keyframes)[keyframes.searchsorted(wanted, side="right")]
    return int((wanted - np.maximum(entries, np.append(0, wanted[:-1] + 1))).sum())


def batch_seconds(builder: BatchBuilder, step: int, reading: ReadCallback, *, quick: float) -> float:
    """Times the building of one batch. A `quick` one is built again, because the first time pays for warming up."""
    best = float("inf")
    for _ in range(3):
        began = time.perf_counter()
        builder.build(builder.schedule[step], reading=reading)
        best = min(best, time.perf_counter() - began)
        if best > 10 * quick:
            break
    return best
