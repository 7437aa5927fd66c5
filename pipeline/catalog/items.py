"""Turns entries and their files' indexes into items, and items into a catalog."""

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from pipeline.catalog.indexes import Verdict
from pipeline.common import arrow
from pipeline.common.clock import frames_between
from pipeline.errors import UserError
from pipeline.plans import NO_LABEL
from pipeline.records import (
    ITEM_NUMBERS,
    Catalog,
    Column,
    Entry,
    FileIndex,
    IndexedFile,
    Reader,
    Stream,
    StreamKind,
    describe_layout,
)
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath


class Placed(NamedTuple):
    """One item's row of a `Stream`."""

    kind: StreamKind
    part: "Item"
    offset: float
    in_step: bool
    is_short: bool = False  # whether the stream misses the start or the end of the item


class Item(NamedTuple):
    """An entry whose file has been indexed, with the frames of that file that belong to it."""

    entry: Entry
    stored: IndexedFile  # one object for all the segments of a file
    first: int
    length: int
    streams: Mapping[str, Placed] = {}

    def unknown_class(self, label: str | None, classes: list[str]) -> UserError:
        return UserError(f'{self.entry.path} has the label "{label}", which is none of the {len(classes)} classes.')


def segment_frames(entry: Entry, index: FileIndex) -> range:
    """Returns the frames of a segment that is given in seconds."""
    if entry.start is None and entry.end is None:
        return range(index.length)
    if not index.rate:
        raise UserError(
            f"{entry.path} has no timestamps, so it cannot have a start or an end. "
            "Drop those columns or, for descriptors, give their rows a second as data.fps."
        )
    return frames_between(entry.start or 0, math.inf if entry.end is None else entry.end, index)


def frames_of(entry: Entry, index: FileIndex) -> range:
    """Returns the frames of the entry's segment, whether that is given in seconds or in frames."""
    if not entry.in_frames:
        return segment_frames(entry, index)
    return range(index.length)[int(entry.start or 0) : None if entry.end is None else int(entry.end)]


def lacks_label(entry: Entry) -> str | None:
    return "no label (it is outside the class folders, or its cell is empty)" if entry.label is None else None


def usable_items(
    entries: Sequence[Entry],
    verdicts: dict[str, Verdict],
    reader: Reader,
    lacks: Callable[[Entry], str | None] = lacks_label,
) -> tuple[list[Item], list[tuple[Entry, str]]]:
    """Returns the usable items, and the other entries with the reason for each."""
    items, excluded = [], []
    labelled = not all(map(lacks, entries))
    for entry in entries:
        verdict = verdicts[entry.path]
        lack = lacks(entry) if labelled and entry.split != "test" else None
        if isinstance(verdict, str):
            excluded.append((entry, verdict))
        elif reason := entry.fault or lack:
            excluded.append((entry, reason))
        elif frames := frames_of(entry, verdict.index):
            items.append(Item(entry, verdict, frames.start, len(frames)))
        else:
            start = f"frame {entry.start or 0:.0f}" if entry.in_frames else f"{entry.start or 0:g} s"
            excluded.append((entry, f"no frame in its segment from {start}"))
    if reader.same_layout and items:
        shared = cache(lambda layout: layout)  # equal layouts become one object
        layouts = [shared(reader.layout(item.stored.index)) for item in items]
        usual = Counter(layouts).most_common(1)[0][0]
        for item, layout in zip(items, layouts):
            if layout != usual:
                reason = f"its rows are {describe_layout(layout)}, and the others' are {describe_layout(usual)}"
                excluded.append((item.entry, reason))
        items = [item for item, layout in zip(items, layouts) if layout == usual]
    return items, excluded


def make_catalog(
    root: AnyPath,
    reader: Reader,
    classes: list[str],
    items: Sequence[Item],
    columns: Mapping[str, Column] | None = None,
) -> Catalog:
    """Puts the items into a table, in their order."""
    class_numbers = {None: NO_LABEL} | {name: number for number, name in enumerate(classes)}
    if unknown := next((item for item in items if item.entry.label not in class_numbers), None):
        raise unknown.unknown_class(unknown.entry.label, classes)
    files, file_numbers = _distinct_files(items)
    numbers = _columns_of_files(files, file_numbers, reader) | {
        "labels": np.array([class_numbers[item.entry.label] for item in items]),
        "firsts": np.array([item.first for item in items]),
        "lengths": np.array([item.length for item in items]),
        "groups": np.zeros(len(items)),
    }
    table = {"paths": arrow.binary_array(os.fsencode(item.entry.path) for item in items)}
    table |= {name: arrow.from_numpy(np.asarray(numbers[name], dtype)) for name, dtype in ITEM_NUMBERS.items()}
    stream_names = items[0].streams if items else ()
    return Catalog(
        root=root,
        reader=reader,
        classes=classes,
        table=arrow.table_of(table),
        indexes=arrow.table_of({"packed": arrow.binary_array(stored.pack() for stored in files)}),
        columns=columns or {},
        streams={name: _stream(root, [item.streams[name] for item in items]) for name in stream_names},
    )


def _distinct_files(items: Sequence[Item]) -> tuple[list[IndexedFile], Ints]:
    """Returns the items' files, each once, and each item's number in that list."""
    files: list[IndexedFile] = []
    number_of: dict[str, int] = {}
    for item in items:
        if item.entry.path not in number_of:
            number_of[item.entry.path] = len(files)
            files.append(item.stored)
    return files, np.array([number_of[item.entry.path] for item in items], np.int64)


def _columns_of_files(files: Sequence[IndexedFile], file_numbers: Ints, reader: Reader) -> dict[str, np.ndarray]:
    """Returns the columns in which each item has the value of its file."""
    indexes = (stored.index for stored in files)
    rows = ((index.rate, index.times is not None, reader.aspect(index)) for index in indexes)
    rates, irregular, aspects = np.fromiter(rows, np.dtype((np.float64, 3)), len(files))[file_numbers].T
    return {"file_numbers": file_numbers, "rates": rates, "irregular": irregular, "aspects": aspects}


def _stream(root: AnyPath, rows: Sequence[Placed]) -> Stream:
    reader, holds = rows[0].kind
    files = make_catalog(root, reader, [], [row.part for row in rows])
    return Stream(files, holds, np.array([row.in_step for row in rows]), np.array([row.offset for row in rows], float))
