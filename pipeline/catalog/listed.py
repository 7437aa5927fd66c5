"""Defines the annotation rows that a `Labels` receives, and drops the rows that cannot be items."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.folders import FileFinder
from pipeline.catalog.reading import reading, stop_unless_begun
from pipeline.catalog.tables.cells import clean_name
from pipeline.catalog.tables.columns import NEXT_START, NO_COLUMN
from pipeline.errors import UserError
from pipeline.records import Entry

log = logging.getLogger(__name__)
# What spreadsheets, R, pandas and databases write for a missing value.
PLACEHOLDER = re.compile(r"NA|<NA>|\\N|(?i:#?n/a|nan|null|#(ref|value|div/0|num|null)!|#name\?)")
NAMED = 10  # how many rows a warning names, for each reason to leave rows out


class ListedRow(NamedTuple):
    """A row of an annotation file. Everything but its label has been parsed."""

    where: str  # "labels.csv, line 14"
    entry: Entry  # with no label yet, and with a start and an end that may be in any order
    label: str  # the cell, as typed
    others: Mapping[str, str]  # the cells of the columns that have no role

    @property
    def span(self) -> tuple[str, float | None, float | None]:
        return self.entry.path, self.entry.start, self.entry.end


class Annotations(NamedTuple):
    """The rows of a dataset's tables, which a `Labels` turns into entries."""

    rows: list[ListedRow]
    label_column: str | None  # its name in the header; None if there is none, or no header
    unclaimed: str | None  # a message, if a table has unused columns but no label column
    finder: FileFinder  # `finder.paths` is every file under the root
    class_file: ClassFile | None

    def cells(self) -> list[tuple[str, str]]:
        return [(row.where, row.label) for row in self.rows]


def segment(row: ListedRow) -> Entry:
    """Returns the row's entry, for labels that make an item of each row. Its end must come after its start."""
    start, end = row.entry.start or 0, row.entry.end
    unit = "frames" if row.entry.in_frames else "s"
    if end is not None and end <= start:
        raise UserError(f"{row.where}: the end ({end:g} {unit}) must come after the start ({start:g} {unit}).")
    return row.entry


def usable_intervals(annotations: Annotations, *, one_label: bool = False) -> Annotations:
    """Drops the rows of a table of intervals that cannot be an item. A warning counts and names them."""
    rows = annotations.rows
    if all(row.entry.end is None for row in rows):
        return annotations
    labels = defaultdict(set)
    for row in rows if one_label else ():
        labels[row.span].add(clean_name(row.label).casefold())
    usable = []
    left_out = defaultdict(list)
    for row in rows:
        _, start, end = row.span
        if end is not None and end <= (start or 0):
            left_out["are point events" if end == (start or 0) else "end before they start"].append(row)
        elif end is not None and len(labels.get(row.span, ())) > 1:
            left_out["share their span with another label (task=multilabel keeps them)"].append(row)
        elif one_label and (start, end, row.label) == (None, None, "") and row.entry.split != "test":
            left_out["name a video without an interval"].append(row)
        else:
            usable.append(row)
    if not usable:  # then the table is at fault, and the check of its first row says how
        return annotations
    for reason, dropped in left_out.items():
        leave_out(dropped, len(rows), reason)
    if gone := {row.label for row in rows} - {row.label for row in usable} - {""}:
        log.warning(f"That leaves no item with the label {', '.join(sorted(gone))[:200]}.")
    return annotations._replace(rows=usable)


def leave_out(rows: Sequence[ListedRow], total: int, reason: str) -> None:
    """Warns of these rows, and notes them for the run. The reason follows "because they"."""
    log.warning(f"{len(rows):,} of {total:,} rows are left out, because they {reason}: {_places(rows)}.")
    for row in rows:
        reading().leave_out(row.entry.path, f"one of the rows that {reason}", row.where)


def with_open_ends_settled(rows: list[ListedRow], end_column: str | None) -> list[ListedRow]:
    """Handles a table with starts and no ends, where a segment would run through the later ones of its file.

    With `data.columns.end=next`, each ends at the next start. If the key is unset, several starts are an error.
    """
    if end_column == NO_COLUMN or any(row.entry.end is not None for row in rows):
        return rows
    if all(row.entry.start is None for row in rows):
        return rows
    starts = defaultdict(set)
    for row in rows:
        starts[row.entry.path].add(row.entry.start or 0)
    if end_column == NEXT_START:
        ends = {
            (path, start): end for path, file_starts in starts.items() for start, end in pairwise(sorted(file_starts))
        }
        return [
            row._replace(entry=row.entry._replace(end=ends.get((row.entry.path, row.entry.start or 0)))) for row in rows
        ]
    if several := next((row for row in rows if len(starts[row.entry.path]) > 1), None):
        stop_unless_begun(
            f"{several.where}: {several.entry.path} has several starts and no ends. If each lasts until the next, add "
            f"data.columns.end={NEXT_START}, or if until the end of the file, data.columns.end={NO_COLUMN}. "
            "For a label on each frame, or for events at a moment, use experiment=timeline."
        )
    return rows


def without_placeholders(rows: list[ListedRow], classes: Collection[str]) -> list[ListedRow]:
    """Empties labels such as #N/A, which mean "no label", and marks their rows unusable, except in the test split."""
    listed = {name.casefold() for name in classes}
    settled = []
    for row in rows:
        if PLACEHOLDER.fullmatch(row.label) and row.label.casefold() not in listed:
            fault = f'its label is "{row.label}". If that is a class, list the classes in data.classes=FILE'
            row = row._replace(label="", entry=row.entry._replace(fault=None if row.entry.split == "test" else fault))
        settled.append(row)
    return settled


def _places(rows: Sequence[ListedRow]) -> str:
    """Names the rows, as in "labels.csv, line 5, line 9 and 2 more"."""
    file = rows[0].where.rpartition(", ")[0]
    places = ", ".join(dict.fromkeys(row.where.removeprefix(f"{file}, ") for row in rows[:NAMED]))
    return f"{file}, {places}" + (f" and {len(rows) - NAMED:,} more" if len(rows) > NAMED else "")
