"""Which column of a table is which."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from pipeline.catalog.reading import stop_unless_begun
from pipeline.catalog.tables.base import OWN_ROWS, Row, Table
from pipeline.catalog.tables.cells import is_number, parse_seconds
from pipeline.catalog.tables.evidence import TableSpan, fitting_unit
from pipeline.catalog.tables.header import plain_name
from pipeline.errors import UserError
from pipeline.records import FileIndex
from pipeline.settings import Settings
from pipeline.storage.base import AnyPath

TimeUnit = Literal["seconds", "milliseconds", "frames"]
NO_COLUMN = "none"  # as in data.columns.group=none
NEXT_START = "next"  # as in data.columns.end=next
SAMPLE_ROWS, SAMPLE_FILES = 1000, 20
# Gives the index of each row's file, or None if that is unusable.
IndexesOf = Callable[[Sequence[Row]], list[FileIndex | None]]
# Matches the names of numeric columns that are not times.
NO_TIME = r"width|height|fps|size|score|conf|weight|class|label|index|id$|^unnamed"
TIME_NAMES = ["{}", "{}time", "time{}", "{}timestamp", "{}sec", "{}seconds", "{}s", "t{}", "clip{}", "segment{}"]
TIME_NAMES += ["video{}"]
UNIT_NAMES = {"seconds": [], "milliseconds": ["{}ms", "{}(ms)", "{}timems"], "frames": ["{}frame", "frame{}"]}
PATH_NAMES = ["path", "filepath", "videopath", "file", "filename", "videofile", "video", "videoname", "clip"]
LABEL_NAMES = ["label", "labels", "class", "classname", "category", "action", "target", "classid"]
# The usual names of each column of a table of labels, best first.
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
    """`data.columns`: the name of each column in the header. Null guesses it, and `none` means that there is none."""

    path: str | None = None  # the column that names each file, relative to `data.root`
    label: str | None = None  # the column of labels: a class, tags or a number, as the task reads it
    split: str | None = None  # the column that says `train`, `val` or `test`
    group: str | None = None  # the column that says which items must stay on one side of the validation split
    start: str | None = None  # the column with the time at which a segment starts
    # The column with the time at which it ends, where an empty cell is the end of the file. In a table without ends,
    # `next` ends each segment where the next one of its file starts.
    end: str | None = None

    def named(self) -> dict[str, str]:
        return {role: name for role, name in self if name is not None and not self.does_without(role)}

    def does_without(self, role: str) -> bool:
        return getattr(self, role) == NO_COLUMN or (role, self.end) == ("end", NEXT_START)

    def accepted(self, unit: TimeUnit, keep: Sequence[str]) -> dict[str, list[str]]:
        """Returns the names that each role may have, best first. A kept column has the role "keep NAME"."""
        accepted = {role: list(names) for role, names in GUESSES.items()}
        for role, words in {"start": ["start"], "end": ["end", "stop"]}.items():
            accepted[role][:0] = [form.format(word) for word in words for form in UNIT_NAMES[unit]]
        accepted["label"] = [name for name in accepted["label"] if name not in map(plain_name, keep)]
        taken = set(map(plain_name, self.named().values()))
        for role in accepted.keys() - {"path"}:
            accepted[role] = [name for name in accepted[role] if name not in taken]
        for role, name in self:
            if name is not None:
                accepted[role] = [] if self.does_without(role) else [plain_name(name)]
        if self.end is not None:
            accepted["duration"] = []
        return accepted | {f"keep {name}": [plain_name(name)] for name in keep}

    def check_times(self, table: Table, path: AnyPath, indexes_of: IndexesOf, *, expected: bool = False) -> None:
        """Stops if an unused column seems to hold a segment's start or end. Ignoring it would mislabel frames.

        Where times are `expected`, any column that could hold the missing ones is asked about.
        """

        def unused(role: str, pattern: str) -> str | None:
            if role in table.columns or self.does_without(role):
                return None
            for name in table.others:
                cells = [row.others[name] for row in table.rows if row.others[name]]
                are_times = cells and all(is_number(cell.replace(":", "").rstrip(" ms")) for cell in cells)
                if are_times and re.search(pattern, name, re.IGNORECASE):
                    return name
            return None

        start = unused("start", r"start|begin|onset")
        end = None if "duration" in table.columns else unused("end", r"stop|(?<![a-z])end(?!o)|offset|length|dur")
        has_start = "start" in table.columns
        has_end = bool({"end", "duration"} & table.columns.keys())
        if (start and (end or has_end)) or (end and has_start):
            raise UserError(_question(path, start=start, end=end))
        role = "end" if has_start else "start"
        if (has_start and has_end) or self.does_without(role):
            return
        lacks_times = expected and not has_start and not start
        if lacks_times and (nested := _nested(table)):
            raise UserError(f'{path} has no column of times, and "{nested}" holds nested JSON. {OWN_ROWS}')
        if name := start or _by_values(table, expected, indexes_of):
            if expected:
                raise UserError(_question(path, **{role: name}))
            stop_unless_begun(_question(path, **{role: name}))


def _question(path: AnyPath, **names: str | None) -> str:
    suspects = {role: name for role, name in names.items() if name}
    guess = " and ".join(f'"{name}" a segment\'s {role}' for role, name in suspects.items())
    yes = shlex.join(f"data.columns.{role}={name}" for role, name in suspects.items())
    no = " ".join(f"data.columns.{role}={NO_COLUMN}" for role in suspects)
    if_so = f"If so, add {yes} (and see data.time_unit), or call a length duration."
    return f"{path}: is {guess}? {if_so} If not, add {no}."


def _nested(table: Table) -> str | None:
    """Finds a column of lists of objects, which is where annotation tools put their intervals."""
    cells = ((name, cell) for row in table.rows[:SAMPLE_ROWS] for name, cell in row.others.items())
    return next((name for name, cell in cells if re.match(r"\[\s*\{", cell)), None)


def _by_values(table: Table, expected: bool, indexes_of: IndexesOf) -> str | None:
    """Finds an ignored column, under any name or language, whose values could be the missing start or end."""
    rows = table.rows[:SAMPLE_ROWS]
    times = {}
    for name in table.others:
        if not re.search(NO_TIME, plain_name(name)):
            values = _times(row.others[name] for row in rows)
            if values.size:
                times[name] = values
    if "start" in table.columns:
        starts = _times(row.cells["start"] for row in rows)
        return next((name for name, ends in times.items() if starts.size and not (ends < starts).any()), None)
    if expected:
        return next(iter(times), None)
    for first, second in pairwise(times):
        if not (times[first] >= times[second]).any():
            files = indexes_of(rows[:SAMPLE_FILES])
            spans = [
                TableSpan(start, end, file) for start, end, file in zip(times[first], times[second], files) if file
            ]
            spans = [span for span in spans if span.start < span.end]  # without empty cells
            if not spans or fitting_unit(spans):
                return first
    return None


def _times(cells: Iterable[str]) -> np.ndarray:
    """Parses a column as times, with NaN for an empty cell. Any other kind of column gives an empty array."""
    try:
        values = np.array([parse_seconds(cell, "", "," in cell) for cell in cells], float)
    except UserError:
        return np.zeros(0)
    return np.zeros(0) if np.isnan(values).all() else values
