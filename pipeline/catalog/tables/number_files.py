"""A file of numbers with a row for each moment, such as a pose or a sensor's log, as a stream."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from pipeline.catalog.tables.base import plain_name
from pipeline.catalog.tables.cells import NO_NUMBER, has_decimal_comma, is_number, parse_numbers, parse_seconds
from pipeline.catalog.tables.csv import read_records
from pipeline.catalog.tables.parquet import column_values, open_parquet
from pipeline.common.clock import TOLERANCE
from pipeline.common.transient import passing_trouble
from pipeline.errors import BadFile, TransientError, UserError
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp

TIME = re.compile(r"(?:time|timestamp|t|elapsed|elapsedtime|)[(\[]?(|s|secs?|seconds|ms|milliseconds|[uµμ]s|ns)[)\]]?")
UNITS = {"ms": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6, "ns": 1e-9}
FRAME = re.compile(r"frames?(index|idx|number|num|no|nr|id)?|coords")  # DeepLabCut calls it coords
ROW_NUMBER = re.compile(r"|index|indexlevel0|unnamed0")  # which pandas adds
TRUTHS = {"true": "1", "false": "0"}
KEPT_BYTES = 2**28  # of parsed files, in each process
MOST_FRAMES = 10_000_000


class Numbers(NamedTuple):
    rows: np.ndarray  # float32 [N, ...]
    names: list[str] = []
    unused: list[str] = []  # the columns of text
    times: np.ndarray | None = None
    first_frame: int = 0


class NumberReader(Reader):
    suffixes = (".csv", ".tsv", ".txt", ".parquet", ".npy")
    reads_stores = True

    encoding: str = "utf-8"

    def index(self, path: AnyPath) -> FileIndex:
        numbers = _load(path, file_stamp(path), self.encoding)
        details = {"shape": numbers.rows.shape[1:], "names": numbers.names, "unused": numbers.unused}
        details["first_frame"] = numbers.first_frame  # type: ignore[assignment]
        if numbers.times is None:
            return FileIndex(len(numbers.rows), details)
        times = numbers.times - numbers.times[0]
        rate = (len(times) - 1) / times[-1]
        is_even = np.abs(times - np.arange(len(times)) / rate).max() < min(TOLERANCE, 0.01 / rate)
        start = numbers.times[0] - _rounding(numbers.times)
        return FileIndex(len(times), details, float(rate), None if is_even else times.round(9).tolist(), float(start))

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.float32, tuple(index.details["shape"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        return Frames(_load(path, file_stamp(path), self.encoding).rows[frames], frames)

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        names = " ".join(index.details["names"]) or str(index.details["shape"])
        placed = "by its times" if index.rate else "a row for each frame"
        return {"rows": index.length, "columns": names[:80], "placed": placed}

    def cautions(self, indexes: Mapping[str, FileIndex]) -> list[str]:
        for path, index in indexes.items():
            if unused := index.details["unused"]:
                return [f"{path} has columns of text, which are not used: {', '.join(unused)[:200]}."]
        return []


def _rounding(times: np.ndarray) -> float:
    """30 rows a second may be written as 0, 0.03, 0.07. The third is then meant for 0.067, so each may come early."""
    hundredths = times * 100
    are_rounded = np.allclose(hundredths, hundredths.round(), rtol=0, atol=1e-4)
    steps = np.diff(hundredths.round())
    return 0.005 if are_rounded and np.ptp(steps) == 1 and steps.min() > 1 else 0.0


@cached(LRUCache(KEPT_BYTES, getsizeof=lambda numbers: 2 * numbers.rows.nbytes + 1000))
def _load(path: AnyPath, stamp: str, encoding: str) -> Numbers:
    with passing_trouble(path):
        content = path.read_bytes()
    try:
        if path.suffix.lower() == ".npy":
            return _of_array(path, np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
        if path.suffix.lower() != ".parquet":
            return _of_columns(path, _text_columns(path, content, encoding))
    except (BadFile, TransientError):
        raise
    except (UserError, ValueError) as error:
        raise BadFile(path, str(error).removeprefix(str(path)).strip(" ,.")[:300]) from None
    with open_parquet(path) as file:
        table = file.read(use_threads=False)
        return _of_columns(path, [(name, column_values(table[name])) for name in table.column_names])


def _of_array(path: AnyPath, array: np.ndarray) -> Numbers:
    if array.dtype.names:
        return _of_columns(path, [(name, array[name]) for name in array.dtype.names])
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise BadFile(path, f"holds {array.dtype} of shape {array.shape}, and not rows of real numbers")
    return Numbers(np.asarray(array[:, None] if array.ndim == 1 else array, np.float32, order="C"))


def _of_columns(path: AnyPath, columns: list[tuple[str, np.ndarray]]) -> Numbers:
    times = frames = None
    values, names, unused = [], [], []
    for name, column in columns:
        plain = plain_name(name)
        is_lone = column.ndim == 1
        if column.dtype.kind not in "biuf":
            if is_lone and _time_unit(name):
                raise BadFile(path, f'its column "{name}" must hold the seconds since the video began')
            unused.append(name)
        elif is_lone and times is None and (unit := _time_unit(name)):
            times = column * np.float64(unit)
        elif is_lone and frames is None and FRAME.fullmatch(plain):
            frames = column
        elif not ROW_NUMBER.fullmatch(plain):
            values.append(column.reshape(len(column), -1))
            names.append(name)
    if not values or not len(values[0]):
        raise BadFile(path, "has no rows of numbers")
    rows = np.concatenate(values, axis=1, dtype=np.float32)
    if times is not None:
        if not np.isfinite(times).all() or not np.ptp(times):
            raise BadFile(path, "its column of times has an empty cell, or only one time")
        order = np.argsort(times, kind="stable")
        return Numbers(rows[order], names, unused, times[order])
    if frames is None:
        return Numbers(rows, names, unused)
    if not ((frames >= 0) & (frames < MOST_FRAMES)).all() or (frames % 1).any() or len(set(frames)) < len(frames):
        raise BadFile(path, "its column of frames must have whole numbers from 0, and one row for each")
    by_frame = np.full((int(frames.max()) + 1, rows.shape[1]), np.nan, np.float32)
    by_frame[frames.astype(np.int64)] = rows
    return Numbers(by_frame, names, unused, first_frame=int(frames.min()))


def _time_unit(name: str) -> float | None:
    """The seconds in a unit of this column, if it is one of times. A lone "s" could be anything."""
    plain = plain_name(name)
    match = TIME.fullmatch(plain)
    return UNITS.get(match[1], 1.0) if match and plain not in ("", "s") else None


def _text_columns(path: AnyPath, content: bytes, encoding: str) -> list[tuple[str, np.ndarray]]:
    records = [record for record in read_records(path, content, encoding) if any(record.cells)]
    top = next((at for at, record in enumerate(records) if _is_row(record.cells)), None)
    if top is None:
        raise BadFile(path, "has no rows of numbers")
    if top + 1 < len(records) and _is_numbered_header(records[top].cells, records[top + 1].cells):
        top += 1
    rows = [record for record in records[top:] if not record.commented]
    width = Counter(len(record.cells) for record in rows).most_common(1)[0][0]
    if uneven := next((record for record in rows if any(record.cells[width:])), None):
        raise UserError(f"{uneven.where}: {len(uneven.cells)} values, where other rows have {width}")
    headers = [record.cells for record in records[:top]]
    filled = max(at for record in rows for at, cell in enumerate(record.cells) if cell) + 1
    names = _header(headers, filled, width)
    if headers and not names:
        raise BadFile(path, f"its rows have {width} values, and no line above them names as many")
    columns = []
    for at, name in enumerate(names or [f"column {at + 1}" for at in range(width)]):
        cells = [(where, "".join(cells[at : at + 1])) for where, cells, _ in rows]
        if name or any(text for _, text in cells):
            columns.append((name or ("" if at == 0 else f"column {at + 1}"), _parsed(name, cells)))
    return columns


def _is_row(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in NO_NUMBER]
    return 2 * sum(is_number(re.sub(r"(?<=\d):(?=\d)", "", cell)) for cell in filled) >= len(filled) > 0


def _is_numbered_header(cells: list[str], below: list[str]) -> bool:
    """pandas names the columns of an array 0, 1, 2, and leaves the name of its index empty."""
    has_index = cells[0] == "" and below[0] != ""
    names = cells[has_index:]
    has_fractions = any(re.search("[.,]", cell) for cell in below)
    return names == list(map(str, range(len(names)))) and (has_index or (has_fractions and len(names) > 2))


def _header(lines: list[list[str]], filled: int, width: int) -> list[str] | None:
    """Of several lines above the rows, such as a title, names and units: one with a time or frame, or the last."""
    fitting = []
    for cells in lines:
        cells = cells[1:] if cells[0] == "#" and len(cells) > width else [cells[0].lstrip("# "), *cells[1:]]
        if len(cells) >= filled and not any(cells[width:]) and 2 * sum(map(bool, cells)) >= filled:
            fitting.append(cells[:width])
    for cells in reversed(fitting):
        if any(_time_unit(cell) or FRAME.fullmatch(plain_name(cell)) for cell in cells):
            return cells
    return fitting[-1] if fitting else None


def _parsed(name: str, cells: list[tuple[str, str]]) -> np.ndarray:
    """Numbers, unless most of the column is text."""
    texts = [text for _, text in cells]
    if _time_unit(name) and any(":" in text for text in texts):
        decimal_comma = has_decimal_comma(texts)
        seconds: list[Any] = [parse_seconds(text, where, decimal_comma) for where, text in cells]
        return np.array(seconds, np.float64)
    try:
        return np.array(texts, np.float64)  # a hundred times as quick, for a column as a program wrote it
    except ValueError:
        cells = [(where, TRUTHS.get(text.lower(), text)) for where, text in cells]
    filled = [text for _, text in cells if text.lower() not in NO_NUMBER]
    return np.array(parse_numbers(cells)) if 2 * sum(map(is_number, filled)) >= len(filled) else np.array(texts)
