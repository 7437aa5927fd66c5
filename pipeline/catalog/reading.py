"""Records how a dataset was listed: each column's role, and the rows left out. A run prints and stores this.

`Source.load` opens an account, and any code that it calls adds to it through `reading()`. So a source of your own
need not pass one around.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.catalog.known import Known
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

log = logging.getLogger(__name__)
# Ends a message that would be an error, if the run had not begun under an earlier release.
GOES_ON = "This run goes on as it began, and a new one would not."
SHOWN_TABLES = 3


class TableReading(NamedTuple):
    """How one table was read. A run prints this, and keeps it in `run.json`."""

    table: str
    rows: int
    columns: dict[str, str]  # each role, with its name in the header
    unused: list[str]
    first_rows: list[str]

    def __str__(self) -> str:
        roles = ", ".join(f'{role} from "{name}"' for role, name in self.columns.items()) or "no header"
        unused = f" Not used: {', '.join(self.unused)[:200]}." if self.unused else ""
        return "\n  ".join([f"{self.table} has {self.rows:,} rows: {roles}.{unused}", *self.first_rows])


class LeftOut(NamedTuple):
    path: str
    reason: str
    row: str | None  # "labels.csv, line 14"


@dataclass
class Reading:
    time_unit: str = "seconds"
    has_classes: bool = False  # whether a run has its classes already, so that labels need not look like classes
    tables: list[TableReading] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)  # before any file was opened
    namesakes: dict[str, list[str]] = field(default_factory=dict)  # for each ambiguous name, the files that match it
    opened: set[AnyPath] = field(default_factory=set)  # the annotation files, and those that were looked for

    def leave_out(self, path: str, reason: str, row: str | None = None) -> None:
        self.left_out.append(LeftOut(printable(path), reason, row and printable(row)))

    def add(self, other: "Reading") -> None:
        self.tables += other.tables
        self.left_out += other.left_out
        self.opened |= other.opened
        self.namesakes |= other.namesakes

    def describe(self) -> str:
        lines = [str(table) for table in self.tables[:SHOWN_TABLES]]
        if len(self.tables) > SHOWN_TABLES:
            lines.append(f"There are {len(self.tables):,} tables in all.")
        if self.left_out:
            first = self.left_out[0]
            lines.append(f"Left out: {len(self.left_out):,}, such as {first.row or first.path} ({first.reason}).")
        return "\n".join(lines)


_open: ContextVar[Reading] = ContextVar("reading")
_known: ContextVar[Known] = ContextVar("known")


def reading() -> Reading:
    """Returns the record of the listing in progress. Outside a listing, it returns a throwaway one."""
    return _open.get(Reading())


def known() -> Known:
    """Returns what stored runs say about the data that is being loaded."""
    return _known.get(Known())


def stop_unless_begun(text: str) -> None:
    """Raises a `UserError` about ambiguous data, or only warns if the run began under an earlier release's rules."""
    if not known().as_begun:
        raise UserError(text)
    log.warning(f"{text} {GOES_ON}")


@contextmanager
def knowing(facts: Known) -> Iterator[None]:
    token = _known.set(facts)
    try:
        yield
    finally:
        _known.reset(token)


@contextmanager
def new_reading(time_unit: str = "seconds", *, has_classes: bool = False) -> Iterator[Reading]:
    token = _open.set(Reading(time_unit, has_classes))
    try:
        yield _open.get()
    finally:
        _open.reset(token)
