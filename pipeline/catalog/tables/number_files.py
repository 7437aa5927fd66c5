"""A file of numbers with a row for each moment, such as a pose or a sensor's log, as a stream."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from pipeline.catalog.tables.base import plain_name
from pipeline.catalog.tables.cells import NO_NUMBER, has_decimal_comma, is_number, parse_moment, parse_numbers
from pipeline.catalog.tables.csv import read_records
from pipeline.catalog.tables.parquet import column_values, open_parquet
from pipeline.common.clock import TOLERANCE
from pipeline.common.transient import passing_trouble
from pipeline.errors import BadFile, TransientError, UserError
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp

UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "seconds"], 1.0),
    **dict.fromkeys(["ms", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "\N{GREEK SMALL LETTER MU}s", "micros", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-9),
}
TIME = re.compile(rf"(?:time|timestamp|t|elapsed|elapsedtime|datetime|unixtime|)(|{'|'.join(UNITS)})")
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
    has_unit: bool = False  # whether the name of the column of times gave one
    first_frame: int = 0
    lacking: int = 0  # the frames without a row, from the first that has one


class NumberReader(Reader):
    suffixes = (".csv", ".tsv", ".txt", ".parquet", ".npy")
    reads_stores = True

    encoding: str = "utf-8"

    def index(self, path: AnyPath) -> FileIndex:
        numbers = _load(path, file_stamp(path), self.encoding)
        details = {key: value for key, value in numbers._asdict().items() if key not in ("rows", "times")}
        details["shape"] = numbers.rows.shape[1:]
        if numbers.times is None:
            return FileIndex(len(numbers.rows), details)
        times = numbers.times - numbers.times[0]
        rate = (len(times) - 1) / times[-1]
        steps = np.diff(times)
        details["pause"] = float(steps.max()) if steps.max() > max(10 * np.median(steps), 0.5) else 0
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
        clock = {"rows a second": index.rate, "seconds": index.length / index.rate} if index.rate else {}
        return {"rows": index.length, "columns": names[:80], "placed": placed, **clock}

    def names(self, index: FileIndex) -> list[str]:
        return index.details["names"]

    def doubt(self, index: FileIndex, seconds: float) -> str | None:
        """Milliseconds or frames, read as seconds, are a second or more apart, and run on for far too long."""
        if not 0 < index.rate <= 1 or index.details["has_unit"] or index.length / index.rate < 10 * seconds:
            return None
        span = f"its times span {index.length / index.rate:,.0f}, and the video has {seconds:.3g} s"
        return f"{span}. Say what they count: call the column time_s, time_ms or frame"

    def cautions(self, indexes: Mapping[str, FileIndex]) -> list[str]:
        found: dict[str, str] = {}  # one example of each kind
        for path, index in reversed(list(indexes.items())):
            details = index.details
            if details["unused"]:
                found["text"] = f"{path} has columns of text, which are not used: {', '.join(details['unused'])[:200]}."
            if details.get("pause"):
                found["pause"] = f"{path} has no row for {details['pause']:.3g} s. The one before is held."
            if details["lacking"]:
                found["lacking"] = f"{path} has no row for {details['lacking']:,} of its frames, which give NaN."
            if details["first_frame"] == 1:
                found["one"] = f"{path} begins at frame 1. That is the video's first only if the last is its length."
        return list(found.values())


def _rounding(times: np.ndarray) -> float:
    """30 rows a second may be written as 0, 0.03, 0.07. The third is then meant for 0.067, so each may come early."""
    hundredths = times * 100
    are_rounded = np.allclose(hundredths, hundredths.round(), rtol=0, atol=1e-4)
    steps = np.diff(hundredths.round())
    return 0.005 if are_rounded and np.ptp(steps) == 1 and steps.min() > 1 else 0.0


@cached(LRUCache(KEPT_BYTES, getsizeof=lambda numbers: min(2 * numbers.rows.nbytes + 1000, KEPT_BYTES)))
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
    has_unit = False
    values, names, unused = [], [], []
    for name, column in columns:
        plain = plain_name(name)
        is_lone = column.ndim == 1
        if column.dtype.kind not in "biuf":
            if is_lone and _time_unit(name) is not None:
                raise BadFile(path, f'its column "{name}" must hold the seconds since the video began')
            unused.append(name)
        elif is_lone and times is None and (unit := _time_unit(name)) is not None:
            has_unit = bool(unit)
            times = column * np.float64(UNITS[unit] if unit else _unix_unit(column))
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
        if 2 * len(np.unique(times)) <= len(times):
            raise BadFile(path, "it has several rows for each time. Give each thing that they describe its own columns")
        order = np.argsort(times, kind="stable")
        return Numbers(rows[order], names, unused, times[order], has_unit)
    if frames is None:
        return Numbers(rows, names, unused)
    if not ((frames >= 0) & (frames < MOST_FRAMES)).all() or (frames % 1).any() or len(set(frames)) < len(frames):
        raise BadFile(path, "its column of frames must have whole numbers from 0, and one row for each")
    by_frame = np.full((int(frames.max()) + 1, rows.shape[1]), np.nan, np.float32)
    by_frame[frames.astype(np.int64)] = rows
    first = int(frames.min())
    return Numbers(by_frame, names, unused, first_frame=first, lacking=len(by_frame) - len(rows) - (first == 1))


def _time_unit(name: str) -> str | None:
    """The unit in the name of a column of times, which may be "". None for any other column, or a lone "s"."""
    plain = plain_name(re.sub(r"[()\[\]]", " ", name))
    match = TIME.fullmatch(plain)
    return match[1] if match and plain not in ("", "s") else None


def _unix_unit(times: np.ndarray) -> float:
    """Unix time is about 1.8e9 seconds, so its size tells its unit. Any other time is taken as seconds."""
    return next((unit for unit in (1e-3, 1e-6, 1e-9) if 1e9 < times[0] * unit < 1e10), 1.0)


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
    return 2 * sum(is_number(re.sub(r"(?<=\d)[-:T +](?=\d)|Z$", "", cell)) for cell in filled) >= len(filled) > 0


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
        if any(_time_unit(cell) is not None or FRAME.fullmatch(plain_name(cell)) for cell in cells):
            return cells
    return fitting[-1] if fitting else None


def _parsed(name: str, cells: list[tuple[str, str]]) -> np.ndarray:
    """Numbers, unless most of the column is text."""
    texts = [text for _, text in cells]
    if _time_unit(name) is not None and any(":" in text for text in texts):
        decimal_comma = has_decimal_comma(texts)
        seconds: list[Any] = [parse_moment(text, where, decimal_comma) for where, text in cells]
        return np.array(seconds, np.float64)
    try:
        return np.array(texts, np.float64)  # a hundred times as quick, for a column as a program wrote it
    except ValueError:
        cells = [(where, TRUTHS.get(text.lower(), text)) for where, text in cells]
    filled = [text for _, text in cells if text.lower() not in NO_NUMBER]
    return np.array(parse_numbers(cells)) if 2 * sum(map(is_number, filled)) >= len(filled) else np.array(texts)
