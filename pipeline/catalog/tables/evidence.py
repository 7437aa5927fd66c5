"""Checks each guess about a table against the files: paths exist, times fit, and labels are not records."""

import logging
import re
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np

from pipeline.catalog.tables.base import OWN_ROWS, Exists
from pipeline.catalog.tables.header import AcceptedNames, places_of, plain_name
from pipeline.catalog.tables.sheet import Sheet
from pipeline.common.clock import end_time
from pipeline.errors import UserError
from pipeline.records import FileIndex

log = logging.getLogger(__name__)
T = TypeVar("T")
SAMPLE = 100  # rows, from all over a table
NEARLY_ALL = 0.8  # the share of a table's rows that counts as nearly all of them
FEWEST_RECORDS = 6  # in fewer rows, tags may rise by chance
AS_CLASSES = "If it really is one class, list the classes in a file, one a line, and add data.classes=FILE."


def sample(values: Sequence[T]) -> Sequence[T]:
    return values[:: len(values) // SAMPLE + 1]


def with_files(sheet: Sheet, columns: AcceptedNames, exists: Exists, *, named: bool) -> AcceptedNames:
    """Returns the accepted names, changed if the guessed column of paths names no file and another column does.

    A column that the user has `named` is never replaced.
    """
    places = places_of(sheet.header, columns)
    if "path" in places and (named or any(map(exists, sheet.texts(places["path"])))):
        return columns
    candidates = [] if named else columns_of_files(sheet, columns, exists)
    if len(candidates) == 1:
        instead = f'"{sheet.header[places["path"]]}" names no file' if "path" in places else "no column is called path"
        log.warning(f'{sheet.where}: {instead}, so "{candidates[0]}" is the path.')
        return {**columns, "path": [plain_name(candidates[0])]}
    if "path" not in places:
        names = ", ".join(filter(None, sheet.header))[:200] or "nothing"
        raise UserError(
            f"{sheet.where} has no clear column of files, only {names}. Name it with data.columns.path. {OWN_ROWS}"
        )
    return columns


def columns_of_files(sheet: Sheet, columns: AcceptedNames, exists: Exists) -> list[str]:
    """Finds unused columns whose cells mostly name files. Row numbers can match too, so cells with a suffix win."""
    taken = places_of(sheet.header, columns).values()
    candidates, with_suffix = [], []
    for at, name in enumerate(sheet.header):
        cells = sample(sheet.texts(at))
        if name and at not in taken and sum(map(exists, cells)) > len(cells) / 2:
            candidates.append(name)
            with_suffix += [name] if all(re.search(r"\.[^\W\d]", cell) for cell in cells) else []
    return with_suffix or candidates


def refuse_records(labels: Sequence[tuple[str, str]], column: str | None) -> None:
    """Refuses (place, label) pairs whose labels are JSON, a box, or a class with its frames."""
    filled = [(where, label) for where, label in labels if label]
    for where, label in filled:
        if re.fullmatch(r"\[?\s*\{.*:.*\}\s*\]?", label, re.DOTALL):
            keep = f"To carry it as text, add data.keep=[{column}]. " if column else ""
            raise UserError(f'{where}: "{label[:80]}" looks like JSON. {keep}{OWN_ROWS} {AS_CLASSES}')
    if problem := _record_of_numbers([label for _, label in filled]):
        where, label = filled[0]
        raise UserError(
            f'{where}: "{label[:80]}" looks like {problem}, and not like classes. Give each number a column of its '
            f"own, under a header (path, label, start, end, ...). {OWN_ROWS} If they really are classes or tags, "
            "list those in a file, one a line, and add data.classes=FILE."
        )


def _record_of_numbers(labels: list[str]) -> str | None:
    """Says what kind of record the labels are, if any. Unlike among tags, each place in a record has a meaning."""
    parts = [re.split(r"[\s,;|]+", label.strip("[]() ")) for label in labels]
    if not parts or not all(re.fullmatch(r"-?\d*\.?\d+", part) for row in parts for part in row):
        return None
    rows = [list(map(float, row)) for row in parts]
    if sum(sum(number % 1 > 0 for number in row) > 1 for row in rows) > len(rows) / 2:
        return "coordinates or times"
    if len(rows) < FEWEST_RECORDS or len(set(map(len, rows))) > 1 or not 3 <= len(rows[0]) <= 8:
        return None
    places = np.array(rows).T
    if max(len(set(place)) for place in places) < min(20, NEARLY_ALL * len(rows)):  # a few tags, each in its place
        return None
    if (np.diff(places, axis=0) >= 0).all():  # sorted tags rise too, but one row's first tag may be another's last
        is_record = places[0].max() < places[-1].min()
    else:
        is_record = any((earlier < later).all() for earlier, later in combinations(places, 2))
    return "a class with frame numbers, or coordinates" if is_record else None


class TableSpan(NamedTuple):
    """A start and an end, with their file. They are seconds, or frames if the table counts those."""

    start: float
    end: float
    file: FileIndex


def fitting_unit(spans: Sequence[TableSpan]) -> str | None:
    """Finds the unit in which nearly all these bare numbers lie inside their files. Only seconds have fractions."""
    are_whole = all(span.start % 1 == span.end % 1 == 0 for span in spans)
    for unit in ("seconds", "frames", "milliseconds") if are_whole else ("seconds",):
        shares = [span.end / _size(span.file, unit) for span in spans]
        if sum(share <= 1.1 for share in shares) >= NEARLY_ALL * len(spans) and max(shares) > 0.1:
            return unit
    return None


def are_cut_already(spans: Sequence[TableSpan], unit: str) -> bool:
    """Whether nearly all spans are as long as their files but start later, as times in the uncut videos would."""
    unit = "frames" if unit == "frames" else "seconds"
    alike = [span.start > 0 and abs((span.end - span.start) / _size(span.file, unit) - 1) <= 0.15 for span in spans]
    return sum(alike) >= NEARLY_ALL * len(spans)


def _size(file: FileIndex, unit: str) -> float:
    if unit == "frames" or not file.rate:
        return file.length
    return end_time(file) * (1000 if unit == "milliseconds" else 1)


def advice_on_times(spans: Sequence[TableSpan], unit: str) -> str:
    """Suggests the setting to change, for spans of which some lie outside their files."""
    scale = 1000 if unit == "milliseconds" else 1
    typed = [TableSpan(round(span.start * scale, 6), round(span.end * scale, 6), span.file) for span in spans]
    whole_files = "data.columns.start=none data.columns.end=none"
    if are_cut_already(spans, unit):
        return (
            "Each is about as long as its file, so the times seem to be those of the videos that the files were cut "
            f"from. To use the whole files, add {whole_files}."
        )
    other = fitting_unit(typed)
    if other not in (None, unit):
        return f"Times are read as {unit}, and would fit as {other}. If they are, set data.time_unit={other}."
    return (
        f"Times are read as {unit} from each file's start (see data.time_unit). If the files are cut already, add "
        f"{whole_files}. An empty end means the end of the file."
    )
