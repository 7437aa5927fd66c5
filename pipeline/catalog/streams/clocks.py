"""Finds the column that gives each row of a log its time or frame, and checks it against the log and its video."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.catalog.tables.cells import has_decimal_comma, parse_moment
from pipeline.catalog.tables.header import plain_name
from pipeline.common.clock import TOLERANCE, end_time, frame_times
from pipeline.errors import UserError
from pipeline.records import FileIndex, StreamFile
from pipeline.seeding import Ints

BY_ROWS = "rows"  # as in data.clocks={log:rows}
# A logger may start late or run on by this many rows. With more, a log without a clock probably has another rate.
SPARE_ROWS = 2
UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "seconds"], 1.0),
    **dict.fromkeys(["ms", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "\N{GREEK SMALL LETTER MU}s", "micros", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-9),
}
TIME_WORDS = ("time", "timestamp", "t", "elapsed", "elapsedtime", "datetime", "unixtime", "")
UNIT_FORMS = ("{}", "({})", "[{}]")
TIME_NAMES = {word + form.format(unit) for word in TIME_WORDS for form in UNIT_FORMS for unit in UNITS}
TIME_NAMES = (TIME_NAMES | set(TIME_WORDS)) - {"", "s"}
UNIT_AT_END = re.compile(rf"(?:^t?|time|stamp|elapsed|[\W_])({'|'.join(UNITS)})\W*$")
FRAME_ENDINGS = ("", "index", "idx", "number", "num", "no", "nr", "id")
FRAME_NAMES = ["coords", *(word + end for word in ("frame", "frames") for end in FRAME_ENDINGS)]  # DeepLabCut's first
CLOCK_NAMES = [*sorted(TIME_NAMES), *FRAME_NAMES]
OWN_COLUMNS = "Give each thing that the rows describe its own columns, or its own file"


class Clock(NamedTuple):
    """The times or frames of a log's rows. With neither, row i belongs to frame i."""

    order: Ints | None = None  # the rows that are used, from the earliest
    times: np.ndarray | None = None  # their seconds
    frames: Ints | None = None  # or their frames
    columns: Sequence[str] = ()  # the names of the clock's columns, which are not delivered as values
    details: Mapping[str, Any] = {}  # for the index


def find_clock(columns: Mapping[str, np.ndarray], filled: Ints, choice: str | None) -> Clock:
    """Finds the log's clock. A column of times is preferred to one of frames.

    But beside frames, a `t` that does not run forward is a value, such as an angle.
    """
    numeric = [name for name, column in columns.items() if column.dtype.kind in "biuf"]
    frame = next((name for name in numeric if plain_name(name) in FRAME_NAMES), None)
    time = next((name for name in [*numeric, *columns] if plain_name(name) in TIME_NAMES), None)
    if frame is None and time is None and "" in numeric and (np.diff(columns[""][filled]) > 1).any():
        frame = ""  # pandas's index shows which rows were dropped
    if choice not in (None, BY_ROWS):
        chosen = next((name for name in columns if plain_name(name) == plain_name(choice)), None)
        if chosen is None:
            raise UserError(f'it has no column "{choice}", which data.clocks names')
        counts_frames = chosen == frame or bool(re.fullmatch(r"(?!.*time).*frame.*", plain_name(chosen)))
        frame, time = (chosen, time) if counts_frames else (frame, chosen)
        choice = chosen
    frames = None if frame is None else columns[frame][filled].astype(np.float64)
    by_frame = np.arange(len(filled)) if frames is None else np.argsort(frames, kind="stable")
    try:
        times, has_unit = (None, False) if time is None else _seconds(time, columns[time][filled])
    except UserError:
        if choice == time or (choice is None and frames is None):
            raise
        times, has_unit = None, False
    runs_forward = times is not None and bool((np.diff(times[by_frame]) >= 0).all() and np.ptp(times))
    is_clock = runs_forward or (
        times is not None and plain_name(time or "") != "t" and bool(np.isfinite(times).all() and np.ptp(times))
    )
    names = [name for name in (frame, time if is_clock else None) if name is not None]
    if choice == BY_ROWS or (frames is None and times is None):
        return Clock(columns=names)
    if time and times is not None and (choice == time or (choice is None and (frames is None or is_clock))):
        return _by_times(filled, times, frames, {"time": time, "frame": frame, "has_unit": has_unit}, [*names, time])
    assert frames is not None
    return _by_frames(filled[by_frame], frames[by_frame], names)


def _by_frames(order: Ints, frames: np.ndarray, names: list[str]) -> Clock:
    if not len(frames) or not ((frames >= 0) & (frames < 2**53) & (frames % 1 == 0)).all():
        raise UserError("its column of frames must have a whole number from 0 in every row")
    if len(twice := frames[1:][np.diff(frames) == 0]):
        raise UserError(f"frame {twice[0]:.0f} has two rows, and there must be one row for each. {OWN_COLUMNS}")
    details = {"first_frame": int(frames[0]), "lacking": int(np.ptp(frames)) + 1 - len(frames)}
    return Clock(order, None, frames.astype(np.int64), names, details)


def _by_times(filled: Ints, times: np.ndarray, frames: np.ndarray | None, details: Any, names: list[str]) -> Clock:
    """Returns a clock of these times. Its details note any sign that they are wrong."""
    if not len(times) or not np.isfinite(times).all() or not np.ptp(times):
        raise UserError("its column of times has an empty cell, or only one time")
    order = np.argsort(times, kind="stable")
    repeats = np.flatnonzero(np.diff(times[order]) == 0)
    if frames is not None and len(twice := repeats[np.diff(frames[order])[repeats] == 0]):
        details["repeated_frame"] = f"frame {frames[order][twice[0]]:.0f} has two rows. {OWN_COLUMNS}"
    if 2 * len(repeats) >= len(times):
        raise UserError(details.get("repeated_frame") or f"it has several rows for each time. {OWN_COLUMNS}")
    steps = np.diff(times)
    goes_back_by_frame = frames is None or (np.diff(times[np.argsort(frames, kind="stable")]) < 0).any()
    if goes_back_by_frame and steps.min() < 0 < steps.max():
        back = np.argmax(steps < 0)
        details["disorder"] = f"goes back from {times[back]:.10g} to {times[back + 1]:.10g} s"
    elif len(repeats):
        details["disorder"] = f"has two rows for {times[order][repeats[0]]:.10g} s"
    if frames is not None and np.isfinite(frames).all():
        some = order[np.unique(np.linspace(0, len(order) - 1, 50).astype(int))]
        details["counts_rows"] = bool(frames[order[0]] in (0, 1) and (np.diff(frames[order]) == 1).all())
        details["moments"] = [frames[some].tolist(), times[some].tolist()]
    return Clock(filled[order], times[order], None, names, details)


def _seconds(name: str, column: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns a column of times as seconds, and whether their unit is certain."""
    if column.dtype.kind not in "biuf":
        texts = list(map(str, column.tolist()))
        if not any(":" in text for text in texts):
            raise UserError(f'its column "{name}" must hold the seconds since the video began')
        comma = has_decimal_comma(texts)
        return np.array([parse_moment(text, f'its column "{name}"', comma) for text in texts], np.float64), True
    ending = UNIT_AT_END.search(name.casefold())
    unit = UNITS[ending[1]] if ending else None
    first = column[0] if len(column) else 0
    # Unix time is about 1.8e9 seconds, so its size tells its unit. With a fraction it is always seconds.
    by_size = next((scale for scale in (1.0, 1e-3, 1e-6, 1e-9) if 1e9 < first * scale < 1e10), None)
    if by_size == 1 and (column % 1).any():
        unit = 1.0
    return column * np.float64(unit or by_size or 1), bool(unit or by_size)


def index_of_times(times: np.ndarray, details: dict[str, Any]) -> FileIndex:
    since = times - times[0]
    rate = (len(since) - 1) / since[-1]
    steps = np.diff(since)
    details["pause"] = float(steps.max()) if steps.max() > max(10 * np.median(steps), 0.5) else 0
    is_even = np.abs(since - np.arange(len(since)) / rate).max() < min(TOLERANCE, 0.01 / rate)
    start = times[0] - _rounding(times)
    return FileIndex(len(since), details, float(rate), None if is_even else since.round(9).tolist(), float(start))


def _rounding(times: np.ndarray) -> float:
    """Returns how many seconds early a row may count, if the times were rounded to hundredths.

    30 rows a second may be written as 0, 0.03, 0.07, where the third is meant for 0.067.
    """
    hundredths = times * 100
    are_rounded = np.allclose(hundredths, hundredths.round(), rtol=0, atol=1e-4)
    steps = np.diff(hundredths.round())
    return 0.005 if are_rounded and np.ptp(steps) == 1 and steps.min() > 1 else 0.0


def clock_doubt(name: str, files: Sequence[StreamFile], *, is_chosen: bool, knows_first: bool) -> str | None:
    """Returns why a stream's logs are ambiguous, with the override that settles it, or None if they are not."""
    for file in files:
        if "repeated_frame" in file.index.details:
            return f"In {file.path}, {file.index.details['repeated_frame']}."
        if not is_chosen and (doubt := (_about_times if file.index.rate else _about_rows)(name, file)):
            return f"{file.path} {doubt}"
    misfits = [file for file in files if _misfits(file)]
    if not is_chosen and len(misfits) > len(files) / 2:
        path, log, main, _ = misfits[0]
        return (
            f"The times of {path} span {log.length / log.rate:.4g}, and its video has {end_time(main):.4g} s. If they "
            f"are seconds, add {_clock_override(name, log.details['time'])}. If not, call the column time_ms or frame."
        )
    firsts = [file.index.details.get("first_frame") for file in files]
    shows_first = 0 in firsts or any(file.index.length == file.main.length + 1 for file in files)
    if not knows_first and not shows_first and 1 in firsts:
        return (
            f"The frames of {files[firsts.index(1)].path} begin at 1, and no log runs to its video's end. If that is "
            "the first frame, add data.frames_from=1. If the second, add data.frames_from=0."
        )
    return None


def _about_times(name: str, file: StreamFile) -> str | None:
    details = file.index.details
    by_times = _clock_override(name, details["time"])
    if "disorder" in details:
        other = _clock_override(name, details["frame"] or BY_ROWS)
        return (
            f'has a column "{details["time"]}" that {details["disorder"]}. To sort the rows by it, and take the last '
            f"of equal ones, add {by_times}. If it is no clock, add {other}."
        )
    if "moments" not in details:
        return None
    frames, times = map(np.array, details["moments"])
    if frames.min() < 0 or frames.max() > file.main.length + SPARE_ROWS:  # so they are the logger's own
        return None
    lags = times - frame_times(file.main, frames.astype(int).clip(max=file.main.length - 1))
    if (np.ptp(lags) if file.offset else abs(lags).max()) <= 1.5 / file.main.rate:
        return None
    by_frames = _clock_override(name, details["frame"]) + (f" 'data.offsets={{{name}:0}}'" if file.offset else "")
    return (
        f'has the columns "{details["frame"]}" and "{details["time"]}", which disagree by up to '
        f"{abs(lags - file.offset).max():.3g} s on the video's clock. To go by the frames, add {by_frames}. To go by "
        f"the times, add {by_times}."
    )


def _about_rows(name: str, file: StreamFile) -> str | None:
    """Returns why a log without a clock does not have a row for each frame. One row more or less shifts the rest."""
    details, frames = file.index.details, file.main.length
    if "first_frame" in details or file.offset:
        return None
    rows = file.index.length - details.get("empty_at_end", 0)
    fix = (
        f"Give it a column time_s or frame. If row i belongs to frame i as it is, add {_clock_override(name, BY_ROWS)}."
    )
    if rows <= frames <= file.index.length:
        return None
    if rows - details.get("empty_rows", 0) == frames:
        return f"has a row for each frame only without its empty rows. Delete them. Or: {fix}"
    if rows == frames + 1 and details.get("begins_like_header"):
        return f"has a row more than its video has frames, and the first may be a header. Name its columns. Or: {fix}"
    if rows + details.get("blank_lines", 0) == frames:
        return f"has a row for each frame only if its blank lines count. Put separators in them. Or: {fix}"
    return f"has {rows:,} rows for {frames:,} frames. {fix}" if file.index.length < frames - SPARE_ROWS else None


def _misfits(file: StreamFile) -> bool:
    """Whether times of no stated unit are far from the video's length."""
    if not file.index.rate or file.index.details["has_unit"] or file.offset:
        return False
    return not 1 / 3 < file.index.length / file.index.rate / end_time(file.main) < 3


def _clock_override(name: str, column: str) -> str:
    value = column if re.fullmatch(r"\w+", column) else f'"{column}"'
    return shlex.quote(f"data.clocks={{{name}:{value}}}")
