"""Which column of a table is which, and the columns that `data.keep` carries into the batch."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from pipeline.catalog.cells import NO_NUMBER, is_number, parse_numbers, parse_seconds
from pipeline.catalog.tables import Table, plain_name
from pipeline.errors import UserError
from pipeline.records import Column, Packed
from pipeline.seeding import Ints
from pipeline.settings import Settings
from pipeline.stores import AnyPath

log = logging.getLogger(__name__)
TimeUnit = Literal["seconds", "milliseconds", "frames"]
NO_COLUMN = "none"  # as in data.columns.group=none
BATCH_NAMES = ("inputs", "labels", "targets", "receipt", "lengths")
SAMPLE_ROWS = 1000
NO_TIME = r"width|height|fps|size|score|conf|weight|class|label|index|id$|^unnamed"  # in names of columns of numbers
TIME_NAMES = ["{}", "{}time", "time{}", "{}timestamp", "{}sec", "{}seconds", "{}s", "t{}", "clip{}", "segment{}"]
UNIT_NAMES = {"seconds": [], "milliseconds": ["{}ms", "{}(ms)", "{}timems"], "frames": ["{}frame", "frame{}"]}
PATH_NAMES = ["path", "filepath", "videopath", "file", "filename", "videofile", "video", "videoname", "clip"]
LABEL_NAMES = ["label", "labels", "class", "classname", "category", "action", "target", "classid"]
GUESSES = {
    "path": [*PATH_NAMES, "videoid", "mediafile", "mediafilename"],
    "label": [*LABEL_NAMES, "tags", "behavior", "behaviour"],
    "split": ["split", "subset", "set", "partition"],
    "group": ["group", "groupid"],
    "start": [*(form.format("start") for form in TIME_NAMES), "begin", "begintime", "from", "onset"],
    "end": [*(form.format(word) for word in ("end", "stop", "finish") for form in TIME_NAMES), "to"],
    "duration": ["duration", "durations", "durationsec", "durationseconds"],
}


class ColumnNames(Settings):
    """`data.columns`: each role's name in the header. None guesses it, and "none" does without."""

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None
    start: str | None = None
    end: str | None = None

    def named(self) -> dict[str, str]:
        return {role: name for role, name in self if name is not None and name != NO_COLUMN}

    def accepted(self, unit: TimeUnit, keep: Sequence[str]) -> dict[str, list[str]]:
        """The names that each role may have, best first. A kept column has the role "keep NAME"."""
        accepted = {role: list(names) for role, names in GUESSES.items()}
        for role, words in {"start": ["start"], "end": ["end", "stop"]}.items():
            accepted[role][:0] = [form.format(word) for word in words for form in UNIT_NAMES[unit]]
        accepted["label"] = [name for name in accepted["label"] if name not in map(plain_name, keep)]
        taken = set(map(plain_name, self.named().values()))
        for role in accepted.keys() - {"path"}:
            accepted[role] = [name for name in accepted[role] if name not in taken]
        for role, name in self:
            if name is not None:
                accepted[role] = [] if name == NO_COLUMN else [plain_name(name)]
        if self.end is not None:
            accepted["duration"] = []
        return accepted | {f"keep {name}": [plain_name(name)] for name in keep}

    def check_times(self, table: Table, path: AnyPath, *, expected: bool = False) -> None:
        """Other columns are ignored. But to ignore half of a segment, or both halves, would mislabel frames.

        Where times are `expected`, any column that could hold the missing ones is asked about.
        """

        def unused(role: str, pattern: str) -> str | None:
            if role in table.columns or getattr(self, role) == NO_COLUMN:
                return None
            for name in table.others:
                cells = [row.others[name] for row in table.rows if row.others[name]]
                are_times = cells and all(is_number(cell.replace(":", "").rstrip(" ms")) for cell in cells)
                if are_times and re.search(pattern, name, re.IGNORECASE):
                    return name
            return None

        start = unused("start", r"start|begin|onset")
        end = None if "duration" in table.columns else unused("end", r"stop|(?<![a-z])end(?!o)|offset|length|dur")
        has_start, has_end = "start" in table.columns, bool({"end", "duration"} & table.columns.keys())
        if (start and (end or has_end)) or (end and has_start):
            raise UserError(_question(path, "start", start) if start else _question(path, "end", end))
        role = "end" if has_start else "start"
        if (has_start and has_end) or getattr(self, role) == NO_COLUMN:
            return
        if name := start or _by_values(table, expected):
            if expected:
                raise UserError(_question(path, role, name))
            log.warning(f'{path}: the column "{name}" is ignored. If segments {role} there, set data.columns.{role}.')


def _question(path: AnyPath, role: str, name: str | None) -> str:
    return (
        f'{path}: is "{name}" a segment\'s {role}? If so, name it with data.columns.{role} (and see '
        f"data.time_unit), or call a length duration. If not, set data.columns.{role}={NO_COLUMN}."
    )


def _by_values(table: Table, expected: bool) -> str | None:
    """An ignored column, under any name or language, whose values could be the missing start or end."""
    rows, times = table.rows[:SAMPLE_ROWS], {}
    for name in table.others:
        if not re.search(NO_TIME, plain_name(name)) and (values := _times(row.others[name] for row in rows)).size:
            times[name] = values
    if "start" in table.columns:
        starts = _times(row.cells["start"] for row in rows)
        return next((name for name, ends in times.items() if starts.size and not (ends < starts).any()), None)
    if expected:
        return next(iter(times), None)
    return next((first for first, second in pairwise(times) if not (times[first] >= times[second]).any()), None)


def _times(cells: Iterable[str]) -> np.ndarray:
    """NaN for an empty cell. It is empty unless the column has times, and nothing else."""
    try:
        values = np.array([parse_seconds(cell, "", "," in cell) for cell in cells], float)
    except UserError:
        return np.zeros(0)
    return np.zeros(0) if np.isnan(values).all() else values


def kept_values(cells: Sequence[tuple[str, str]]) -> list[str] | list[float]:
    """Numbers if the column holds nothing else. An id such as 007, or one too long for a float, stays text."""
    filled = [(where, text) for where, text in cells if text.lower() not in NO_NUMBER]
    texts = [(where, text) for where, text in filled if not is_number(text) or re.fullmatch(r"0\d+|\d{16,}", text)]
    if filled and not texts:
        return parse_numbers(cells)
    if len(texts) < len(filled) / 2:
        where, text = texts[0]
        log.warning(f'{where}: "{text[:80]}" is not a plain number, so its whole column is kept as text.')
    return [text for _, text in cells]


class Texts:
    """A column of text."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.packed = Packed(text.encode() for text in texts)

    def __getitem__(self, items: Ints, /) -> list[str]:
        return [self.packed[item].decode() for item in items]


def kept_column(values: Sequence[Any]) -> Column:
    return Texts(values) if isinstance(values[0], str) else np.array(values, np.float64)
