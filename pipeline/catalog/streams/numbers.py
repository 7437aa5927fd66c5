"""A log as a stream: a file of numbers with a row for each moment, such as a pose or a sensor's readings."""

import io
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from pipeline.catalog.streams.clocks import CLOCK_NAMES, Clock, clock_doubt, find_clock, index_of_times
from pipeline.catalog.tables.files import read_bytes
from pipeline.catalog.tables.formats import READERS, read_sheet
from pipeline.catalog.tables.header import Expected, plain_name
from pipeline.catalog.tables.sheet import Sheet
from pipeline.common.transient import transient_errors
from pipeline.errors import BadFile, Diagnostic, TransientError, UserError
from pipeline.records import FileIndex, Frames, Reader, StreamFile, StreamRules
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp

ROW_NUMBER = re.compile(r"|index|indexlevel0|unnamed0")  # which pandas adds
KEPT_BYTES = 2**28  # of parsed files, in each process
NamedColumns = list[tuple[str, np.ndarray]]


class Numbers(NamedTuple):
    rows: np.ndarray  # float32 [N, ...], in the clock's order
    clock: Clock
    details: dict[str, Any]  # for the index


class NumberReader(Reader):
    suffixes = (".csv", ".tsv", ".txt", ".npy", *READERS)
    reads_stores = True
    version = 2

    encoding: str = "utf-8"
    clock: str | None = None  # the stream's entry in `data.clocks`
    frames_from: int | None = None

    def _numbers(self, path: AnyPath) -> Numbers:
        return _load(path, file_stamp(path), self.encoding, self.clock)

    def index(self, path: AnyPath) -> FileIndex:
        rows, clock, details = self._numbers(path)
        details = {"shape": rows.shape[1:], "names": [], "unused": [], **details, **clock.details}
        if clock.times is not None:
            return index_of_times(clock.times, details)
        return FileIndex(len(rows) if clock.frames is None else int(clock.frames[-1]) + 1, details)

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.float32, tuple(index.details["shape"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        rows, clock, _ = self._numbers(path)
        if clock.frames is None:
            return Frames(rows[frames], frames)
        places = np.searchsorted(clock.frames, frames)
        values = rows[places]
        values[clock.frames[places] != frames] = np.nan
        return Frames(values, frames)

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        names = " ".join(index.details["names"]) or str(index.details["shape"])
        placed = "by its times" if index.rate else "a row for each frame"
        clock = {"rows a second": index.rate, "seconds": index.length / index.rate} if index.rate else {}
        return {"rows": index.length, "columns": names[:80], "placed": placed, **clock}

    def stream_rules(self) -> StreamRules:
        return LogRules(self.clock, self.frames_from)


@dataclass
class LogRules(StreamRules):
    clock: str | None
    frames_from: int | None

    def column_names(self, index: FileIndex) -> list[str]:
        return index.details["names"]

    def fault(self, index: FileIndex, seconds: float) -> str | None:
        """Refuses times that look like milliseconds or frames: a second or more apart, and far past the video."""
        if not 0 < index.rate <= 1 or index.details["has_unit"] or index.length / index.rate < 10 * seconds:
            return None
        span = f"its times span {index.length / index.rate:,.0f}, and the video has {seconds:.3g} s"
        return f"{span}. Say what they count: call the column time_s, time_ms or frame"

    def has_row_for_each_frame(self, file: StreamFile) -> bool:
        """Whether a column counts all the video's frames. That is exact, while times may be rounded or a frame late."""
        is_whole = file.index.details.get("counts_rows", False) and file.index.length == file.main.length
        return is_whole and self.clock is None and not file.offset

    def number_of_first_frame(self, files: Sequence[StreamFile]) -> int:
        if self.frames_from is not None:
            return self.frames_from
        numbered = [file for file in files if "first_frame" in file.index.details]
        has_zero = any(file.index.details["first_frame"] == 0 for file in numbered)
        return int(not has_zero and any(file.index.length == file.main.length + 1 for file in numbered))

    def diagnose(self, name: str, files: Sequence[StreamFile]) -> list[Diagnostic]:
        examples: dict[str, str] = {}  # one example of each kind
        for path, index, *_ in reversed(files):
            details = index.details
            if details["unused"]:
                examples["text"] = (
                    f"{path} has columns of text, which are not used: {', '.join(details['unused'])[:200]}."
                )
            if details.get("pause"):
                examples["pause"] = f"{path} has no row for {details['pause']:.3g} s. The one before is held."
            if details.get("lacking"):
                examples["lacking"] = f"{path} has no row for {details['lacking']:,} of its frames, which give NaN."
        diagnostics = list(map(Diagnostic, examples.values()))
        if doubt := clock_doubt(
            name, files, is_chosen=self.clock is not None, knows_first=self.frames_from is not None
        ):
            diagnostics.append(Diagnostic(doubt, logging.ERROR))
        return diagnostics


@cached(LRUCache(KEPT_BYTES, getsizeof=lambda numbers: min(2 * numbers.rows.nbytes + 1000, KEPT_BYTES)))
def _load(path: AnyPath, stamp: str, encoding: str, choice: str | None) -> Numbers:
    try:
        with transient_errors(path):
            if path.suffix.lower() == ".npy":
                return _of_array(np.lib.format.read_array(io.BytesIO(read_bytes(path)), allow_pickle=False), choice)
            sheet = read_sheet(path, encoding, Expected({"clock": CLOCK_NAMES}, of_numbers=True))
        if sheet is None or not len(sheet):
            raise UserError("has no rows of numbers")
        is_lone = len(sheet.columns) == 1  # an empty row of a single column looks like a blank line
        rows = sheet.plain(keep_blanks=is_lone)
        return _of_columns(_columns(rows), choice, blank_lines=0 if is_lone else len(sheet.blanks))
    except (BadFile, TransientError):
        raise
    except (UserError, ValueError) as error:
        raise BadFile(path, str(error).removeprefix(str(path)).strip(" ,.")[:300]) from None


def _columns(sheet: Sheet) -> NamedColumns:
    """Returns the named columns. Each is parsed as numbers, unless most of it is text."""
    if not sheet.header:
        if any(map(any, sheet.above)):
            raise UserError(f"its rows have {len(sheet.columns)} values, and no line above them names as many")
        width = sum(2 * sum(map(bool, column)) > len(sheet) for column in sheet.columns)
        if any(map(any, sheet.columns[width:])) and all(map(all, sheet.columns[:width])):
            replace(sheet, header=[""] * width).require_even_rows()
        sheet = replace(sheet, header=[f"column {at}" for at in range(1, len(sheet.columns) + 1)])
    sheet.require_even_rows()
    columns = []
    for at, name in enumerate(sheet.header):
        if name or any(sheet.texts(at)):
            column = sheet.numbers(at) if sheet.holds_numbers(at) else np.array(sheet.texts(at), object)
            columns.append((name or ("" if at == 0 else f"column {at + 1}"), column))
    return columns


def _of_array(array: np.ndarray, choice: str | None) -> Numbers:
    if array.dtype.names:
        return _of_columns([(name, array[name]) for name in array.dtype.names], choice)
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise UserError(f"holds {array.dtype} of shape {array.shape}, and not rows of real numbers")
    return Numbers(np.asarray(array[:, None] if array.ndim == 1 else array, np.float32, order="C"), Clock(), {})


def _of_columns(columns: NamedColumns, choice: str | None, blank_lines: int = 0) -> Numbers:
    is_empty = np.logical_and.reduce([_is_empty(column) for _, column in columns])
    clock = find_clock(
        {name: column for name, column in columns if column.ndim == 1}, np.flatnonzero(~is_empty), choice
    )
    columns = [(name, column) for name, column in columns if name not in clock.columns]
    unused = [name for name, column in columns if column.dtype.kind not in "biuf"]
    values = [(name, column) for name, column in columns if name not in unused]
    values = [(name, column) for name, column in values if not ROW_NUMBER.fullmatch(plain_name(name))]
    if not values or is_empty.all():
        raise UserError("has no rows of numbers")
    rows = np.concatenate([column.reshape(len(column), -1) for _, column in values], axis=1, dtype=np.float32)
    details: dict[str, Any] = {"names": [name for name, _ in values], "unused": unused}
    if clock.order is not None:
        return Numbers(rows[clock.order], clock, details)
    details["begins_like_header"] = values[0][0] == "column 1" and rows[0].tolist() == list(range(rows.shape[1]))
    at_end = int(np.argmin(is_empty[::-1]))
    details |= {"empty_at_end": at_end, "empty_rows": int(is_empty.sum()) - at_end, "blank_lines": blank_lines}
    return Numbers(rows, clock, details)


def _is_empty(column: np.ndarray) -> np.ndarray:
    cells = np.isnan(column) if column.dtype.kind in "biuf" else column == ""
    return np.asarray(cells.reshape(len(column), -1).all(axis=1))
