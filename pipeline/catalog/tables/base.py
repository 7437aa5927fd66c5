"""What every format shares. Its reader gives a `Sheet` of text, and `make_table` gives the columns their roles."""

import logging
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pipeline.catalog.reading import reading
from pipeline.common.corrections import DROPPED_ROWS
from pipeline.errors import Misread, UserError

log = logging.getLogger(__name__)
COMMENT_MARKS = ("# ", "```")
UNSAVED = "#NO SAVED VALUE"  # stands in a cell whose formula was never worked out
OWN_ROWS = "For any other format, let a function of yours yield the rows: data.rows=module:function (docs/data.md)."
HEADER_WITHIN = 30  # lines
Columns = Mapping[str, Sequence[str]]  # each column's accepted names, best first; the first column is required


Exists = Callable[[str], bool]  # whether a cell names a file that is there


class Record(NamedTuple):
    where: str
    cells: list[str]
    commented: bool = False  # a line of text that begins like a comment, with no quote before that


class Sheet(NamedTuple):
    """A table of any kind of file, before its columns have roles."""

    where: str
    header: list[str]
    records: list[Record]

    def column(self, at: int) -> list[str]:
        return [record.cells[at] if at < len(record.cells) else "" for record in self.records]


class Row(NamedTuple):
    where: str  # "labels.csv, line 14"
    cells: dict[str, str]  # by role, such as "path"
    others: Mapping[str, str] = {}  # the columns that have no role, by their names in the header

    def with_cells(self, **cells: str) -> "Row":
        return self._replace(cells=self.cells | cells)


class Table(NamedTuple):
    header: list[str]
    columns: dict[str, int]
    rows: list[Row]

    @property
    def others(self) -> list[str]:
        return [name for at, name in enumerate(self.header) if name and at not in self.columns.values()]

    def cell(self, row: Row, at: int) -> str:
        """Returns a row's cell by its place in the header, whether or not that column has a role."""
        role = next((role for role, place in self.columns.items() if place == at), None)
        return row.cells[role] if role else row.others[self.header[at]]


def make_table(sheet: Sheet, columns: Columns, exists: Exists) -> Table:
    """Gives the columns their roles, and leaves out the records that are no rows."""
    header = sheet.header
    places = places_of(header, columns)
    names = list(map(plain_name, header))
    if twice := next((header[at] for at in places.values() if names.count(names[at]) > 1), None):
        raise UserError(f'{sheet.where}: two columns are called "{twice}". Rename one.')
    others = {name: at for at, name in enumerate(header) if name and at not in places.values()}
    path_at = places[next(iter(columns))]
    rows = []
    for where, cells, _ in _true_rows(sheet, path_at, exists):
        if any(cells[len(header) :]):
            raise UserError(
                f"{where}: {len(cells)} values under a header of {len(header)}. "
                "Put quotes around any value with the separator in it."
            )
        if "\n" in cells[path_at]:
            raise UserError(f"{where}: a file's name runs over several lines. Look for an unclosed quote.")
        by_role = {role: cells[at] for role, at in places.items()}
        if UNSAVED in by_role.values():
            raise unsaved(where)
        rows.append(Row(where, by_role, {name: cells[at] for name, at in others.items()}))
    return Table(header, places, rows)


def unsaved(where: str) -> Misread:
    fix = "Open the workbook in a spreadsheet program, recalculate it, and save it."
    return Misread(f"{where}: a formula has no saved value. {fix}")


def _true_rows(sheet: Sheet, path_at: int, exists: Exists) -> list[Record]:
    """Drops blank records, repeated headers, comments and a last row of totals. Short ones are filled up."""
    width = len(sheet.header)
    rows, with_files = [], []
    for where, cells, commented in sheet.records:
        cells = cells + [""] * (width - len(cells))
        name = cells[path_at]
        if cells[:width] == sheet.header or not (name or any(cell and cell != UNSAVED for cell in cells)):
            continue
        if cells[0].startswith(COMMENT_MARKS) and width > 1:
            is_file = exists(name)
            if (commented or not any(cells[1:])) and not (is_file and path_at == 0):
                reading().leave_out(name if is_file else "", "a comment", where)
                with_files += [where] if is_file else []
                continue
            reading().corrections.add(DROPPED_ROWS)
        rows.append(Record(where, cells))
    if with_files:
        log.warning(
            f'{with_files[0]}: this line names a file, but begins with "# ", so it is taken for a comment '
            f"({len(with_files):,} such lines). If it is a row, put quotes around its first value."
        )
    if rows and re.fullmatch(r"(grand )?totals?:?", rows[-1].cells[path_at], re.IGNORECASE):
        if exists(rows[-1].cells[path_at]):
            reading().corrections.add(DROPPED_ROWS)
        else:
            reading().leave_out("", "a row of totals", rows.pop().where)
    return rows


def places_of(header: list[str], columns: Columns) -> dict[str, int]:
    names = list(map(plain_name, header))
    places = {}
    for role, accepted in columns.items():
        if name := next((name for name in accepted if name in names), None):
            places[role] = names.index(name)
    return places


def plain_name(name: str) -> str:
    """Reduces a column's name for matching: "Start time (s)" becomes "starttime"."""
    name = unicodedata.normalize("NFC", name).casefold()
    return re.sub(r"\((s|sec|secs|seconds|hh:mm:ss)\)|[\s_#.:*-]", "", name)
