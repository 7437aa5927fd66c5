"""Finds each item's part of its streams' files, or says why it has none."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline.catalog.diagnostics import doubt
from pipeline.catalog.indexes import Verdict
from pipeline.catalog.items import Item, Placed
from pipeline.catalog.reading import known
from pipeline.catalog.streams.clocks import BY_ROWS, SPARE_ROWS
from pipeline.common.clock import end_time, frame_times, frames_shown
from pipeline.common.files import printable
from pipeline.errors import BadFile, Diagnostic, UserError
from pipeline.records import Catalog, Entry, FileIndex, Reader, StreamFile, StreamKind, Track, describe_layout

SPARE_SECONDS = 0.25  # by which a camera's own sound is often shorter than its picture
NO_PATH = "its cell is empty, or no column in data.streams names it"
NAME_TIMES = "If one of its columns holds times, call that time_s or time_ms"
WAYS_TO_PLACE = "See data.offsets, or choose another of its columns with data.clocks"
IndexFiles = Callable[[Reader, list[str]], dict[str, Verdict]]
Excluded = list[tuple[Entry, str]]


def place_streams(
    items: Sequence[Item], kinds: Mapping[str, StreamKind], index: IndexFiles
) -> tuple[list[Item], Excluded]:
    """Returns the items whose streams are all usable, and the other entries with the reason for each."""
    usable = list(items)
    excluded: Excluded = []
    for name, kind in kinds.items():
        tracks = [item.entry.tracks[name] for item in usable]
        verdicts = index(kind.reader, [track.path for track in tracks if track.path])
        usual = _usual_rows(kind.reader, verdicts)
        files = [
            StreamFile(track.path, verdict.index, item.stored.index, track.offset)
            for item, track in zip(usable, tracks)
            if not isinstance(verdict := verdicts.get(track.path, NO_PATH), str)
        ]
        first_number = 0 if known().as_begun else kind.reader.stream_rules().number_of_first_frame(files)
        candidates, usable = usable, []
        for item, track in zip(candidates, tracks):
            try:
                placed = _placed(item, track, kind, verdicts.get(track.path, NO_PATH), usual, first_number)
                usable.append(item._replace(streams={**item.streams, name: placed}))
            except BadFile as error:
                excluded.append((item.entry, f'its stream "{name}", {printable(track.path)}: {error.reason}'))
    return usable, excluded


def _rows(reader: Reader, index: FileIndex) -> str:
    """Describes what all files of a stream must agree on: the layout, and the columns' names if they have any."""
    names = ", ".join(reader.stream_rules().column_names(index)).casefold()
    return f"{describe_layout(reader.layout(index))} {names}".strip() if reader.same_layout else ""


def _usual_rows(reader: Reader, verdicts: Mapping[str, Verdict]) -> str:
    counts = Counter(_rows(reader, verdict.index) for verdict in verdicts.values() if not isinstance(verdict, str))
    return max(sorted(counts), key=counts.__getitem__, default="")


def _placed(item: Item, track: Track, kind: StreamKind, verdict: Verdict, usual_rows: str, first_number: int) -> Placed:
    if isinstance(verdict, str):
        raise BadFile(track.path, verdict)
    index, main = verdict.index, item.stored.index
    if (rows := _rows(kind.reader, index)) != usual_rows:
        raise BadFile(track.path, f"its rows are {rows[:200]}, and the others' are {usual_rows[:200]}")
    rules = kind.reader.stream_rules()
    if rules.needs_every_frame and index.length != main.length:
        raise BadFile(track.path, f"it has {index.length:,} pictures for {main.length:,} frames")
    if rules.has_row_for_each_frame(StreamFile(track.path, index, main, track.offset)) and not known().as_begun:
        track = track._replace(first=item.first)
    in_step = track.first is not None or not index.rate
    if not main.rate and (track.offset or not in_step):
        raise UserError(f"{item.entry.path} has no timestamps, so nothing can be placed on its clock. Set data.fps.")
    if fault := main.rate and rules.fault(index, end_time(main)):
        raise BadFile(track.path, fault)

    if in_step:
        offset = _frame_offset(item, track, index, first_number)
        first, stop = item.first + offset, item.first + item.length + offset
    else:
        times = frame_times(main, np.array([item.first, item.first + item.length - 1])) + track.offset
        if not kind.holds:  # its field may look anywhere in the file
            begin, end = rules.time_extent(index) or times
            is_short = begin > times[0] + SPARE_SECONDS or end < times[1] - SPARE_SECONDS
            return Placed(kind, Item(Entry(track.path), verdict, 0, index.length), track.offset, False, is_short)
        first, last = frames_shown(index, times).tolist()
        stop = last + 1
    inside = range(max(first, 0), min(stop, index.length))
    if not inside:
        span = (
            f"runs from {index.start:.10g} to {end_time(index):.10g} s" if index.rate else f"has {index.length:,} rows"
        )
        raise BadFile(track.path, f"it {span}, and none of that is in the item. {WAYS_TO_PLACE}")
    part = Item(Entry(track.path), verdict, inside.start, len(inside))
    return Placed(kind, part, offset if in_step else track.offset, in_step, len(inside) < stop - first)


def _frame_offset(item: Item, track: Track, index: FileIndex, first_number: int) -> int:
    """Returns a row's number minus its frame's number, for a stream with a row for each frame."""
    main = item.stored.index
    if track.first is not None:
        return track.first - item.first
    first = index.details.get("first_frame")  # if its rows are numbered
    if index.length - index.details.get("empty_at_end", 0) > main.length + SPARE_ROWS and not track.offset:
        if first is None:
            rows = index.length - index.details.get("empty_rows", 0)
            with_empty = ", with its empty ones" if rows < index.length else ""
            raise BadFile(
                track.path, f"it has {index.length:,} rows{with_empty} for {main.length:,} frames. {NAME_TIMES}"
            )
        text = f"its frames run from {first:,} to {index.length - 1:,}, and the video has {main.length:,}"
        raise BadFile(track.path, f"{text}. If it has a row for each frame, give the stream {BY_ROWS} in data.clocks")
    ends_at_length = first == 1 and index.length == main.length + 1
    return round(track.offset * main.rate) + (0 if first is None else max(first_number, int(ends_at_length)))


def about_streams(items: Sequence[Item]) -> list[Diagnostic]:
    """Warns of streams that do not cover their items, and adds the diagnostics of their readers."""
    diagnostics = []
    for name in items[0].streams if items else ():
        streams = [item.streams[name] for item in items]
        if short := [stream for stream in streams if stream.is_short]:
            text = (
                f'In {len(short):,} items, the stream "{name}" begins late or ends early, '
                f"such as {printable(short[0].part.entry.path)}. Clips there count as padded."
            )
            diagnostics.append(Diagnostic(text))
        files = [
            StreamFile(
                placed.part.entry.path, placed.part.stored.index, item.stored.index, item.entry.tracks[name].offset
            )
            for item, placed in zip(items, streams)
        ]
        for text, level in streams[0].kind.reader.stream_rules().diagnose(name, files):
            diagnostics.append(doubt(printable(text)) if level >= logging.ERROR else Diagnostic(printable(text), level))
    return diagnostics


def streams_of(catalog: Catalog, item: int) -> dict[str, Placed]:
    """Returns an item's streams, in the form that `make_catalog` takes."""
    placed = {}
    for name, stream in catalog.streams.items():
        files = stream.files
        part = Item(Entry(files.path(item)), files.stored(item), int(files.firsts[item]), int(files.lengths[item]))
        kind = StreamKind(files.reader, stream.holds)
        placed[name] = Placed(kind, part, float(stream.offsets[item]), bool(stream.in_step[item]))
    return placed
