"""A file of numbers with a row for each moment, such as a pose or a sensor's log, as a stream."""

import io
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from pipeline.catalog.tables.base import plain_name
from pipeline.catalog.tables.cells import has_decimal_comma, parse_moment
from pipeline.catalog.tables.number_text import FRAME, UNITS, text_columns, time_unit
from pipeline.catalog.tables.parquet import column_values, open_parquet
from pipeline.common.clock import TOLERANCE
from pipeline.common.transient import passing_trouble
from pipeline.errors import BadFile, TransientError, UserError
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp

ROW_NUMBER = re.compile(r"|index|indexlevel0|unnamed0")  # which pandas adds
KEPT_BYTES = 2**28  # of parsed files, in each process
MOST_FRAMES = 10_000_000


class Numbers(NamedTuple):
    rows: np.ndarray  # float32 [N, ...]
    names: list[str] = []
    unused: list[str] = []  # the columns of text
    times: np.ndarray | None = None
    has_unit: bool = False  # whether the unit of the times is certain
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

    def column_names(self, index: FileIndex) -> list[str]:
        return index.details["names"]

    def stream_fault(self, index: FileIndex, seconds: float) -> str | None:
        """Milliseconds or frames, read as seconds, are a second or more apart, and run on for far too long."""
        if not 0 < index.rate <= 1 or index.details["has_unit"] or index.length / index.rate < 10 * seconds:
            return None
        span = f"its times span {index.length / index.rate:,.0f}, and the video has {seconds:.3g} s"
        return f"{span}. Say what they count: call the column time_s, time_ms or frame"

    def stream_warnings(self, indexes: Mapping[str, FileIndex]) -> list[str]:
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
            return _of_columns(path, text_columns(path, content, encoding))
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
    frames = None
    clock, times, has_unit = _clock(path, columns)
    values, names, unused = [], [], []
    for name, column in columns:
        plain = plain_name(name)
        is_lone = column.ndim == 1
        if name == clock:
            continue
        if column.dtype.kind not in "biuf":
            unused.append(name)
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


def _clock(path: AnyPath, columns: list[tuple[str, np.ndarray]]) -> tuple[str | None, np.ndarray | None, bool]:
    """The name of the column of times, its seconds, and whether their unit is certain. Plain numbers come first."""
    found = [
        (name, column) for name, column in columns if column.ndim == 1 and len(column) and time_unit(name) is not None
    ]
    if not found:
        return None, None, False
    name, column = min(found, key=lambda pair: pair[1].dtype.kind not in "biuf")
    if column.dtype.kind in "biuf":
        unit = time_unit(name)
        # Unix time of 10 digits is in seconds, whatever the name says. Parquet's dates arrive so.
        is_unix = 1e9 < column[0] < 1e10 and (not unit or bool((column % 1).any()))
        seconds = column * np.float64(1 if is_unix else UNITS[unit] if unit else _unix_unit(column))
        return name, seconds, bool(unit) or bool(seconds[0] > 1e9)
    texts = [str(each) for each in column.tolist()]
    if not any(":" in text for text in texts):
        raise BadFile(path, f'its column "{name}" must hold the seconds since the video began')
    decimal_comma = has_decimal_comma(texts)
    return (
        name,
        np.array([parse_moment(text, f'its column "{name}"', decimal_comma) for text in texts], np.float64),
        True,
    )


def _unix_unit(times: np.ndarray) -> float:
    """Unix time is about 1.8e9 seconds, so its size tells its unit. Any other time is taken as seconds."""
    return next((unit for unit in (1e-3, 1e-6, 1e-9) if 1e9 < times[0] * unit < 1e10), 1.0)
