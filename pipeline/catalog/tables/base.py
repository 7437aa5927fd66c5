"""A table of labels: `make_table` gives the columns of a `Sheet` their roles."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pipeline.catalog.reading import reading
from pipeline.catalog.tables.csv import COMMENT_MARKS
from pipeline.catalog.tables.header import AcceptedNames, places_of, plain_name
from pipeline.catalog.tables.sheet import Sheet, are_texts
from pipeline.errors import UserError

log = logging.getLogger(__name__)
UNSAVED = "#NO SAVED VALUE"  # stands in a cell whose formula was never worked out
OWN_ROWS = "For any other format, let a function of yours yield the rows: data.rows=module:function (docs/data.md)."
Exists = Callable[[str], bool]  # whether a cell names a file that is there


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
    of_text: frozenset[str] = frozenset()  # the roles whose values the file itself types as text

    @property
    def others(self) -> list[str]:
        return [name for at, name in enumerate(self.header) if name and at not in self.columns.values()]

    def cell(self, row: Row, at: int) -> str:
        """Returns a row's cell by its place in the header, whether or not that column has a role."""
        role = next((role for role, place in self.columns.items() if place == at), None)
        return row.cells[role] if role else row.others[self.header[at]]


def make_table(sheet: Sheet, columns: AcceptedNames, exists: Exists) -> Table:
    """Gives the columns their roles, and leaves out the lines that are no rows."""
    header = sheet.header
    places = places_of(header, columns)
    names = list(map(plain_name, header))
    if twice := next((header[at] for at in places.values() if names.count(names[at]) > 1), None):
        raise UserError(f'{sheet.where}: two columns are called "{twice}". Rename one.')
    others = {name: at for at, name in enumerate(header) if name and at not in places.values()}
    path_at = places[next(iter(columns))]
    sheet = sheet.without(_non_data_rows(sheet, path_at, exists))
    sheet.require_even_rows()
    rows = []
    for number, cells in enumerate(zip(*map(sheet.texts, range(len(header))))):
        where = sheet.place(number)
        if "\n" in cells[path_at]:
            raise UserError(f"{where}: a file's name runs over several lines. Look for an unclosed quote.")
        by_role = {role: cells[at] for role, at in places.items()}
        if UNSAVED in by_role.values():
            raise unsaved(where)
        rows.append(Row(where, by_role, {name: cells[at] for name, at in others.items()}))
    of_text = [role for role, at in places.items() if sheet.is_typed and are_texts(sheet.values(at))]
    return Table(header, places, rows, frozenset(of_text))


def unsaved(where: str) -> UserError:
    fix = "Open the workbook in a spreadsheet program, recalculate it, and save it."
    return UserError(f"{where}: a formula has no saved value. {fix}")


def _non_data_rows(sheet: Sheet, path_at: int, exists: Exists) -> set[int]:
    """Finds blank rows, repeated headers, comments and a last row of totals."""
    width = len(sheet.header)
    header = tuple(sheet.header)
    dropped, with_files = set(), []
    last = None
    for number, cells in enumerate(zip(*map(sheet.texts, range(len(sheet.columns))))):
        name = cells[path_at]
        if cells[:width] == header or not (name or any(cell and cell != UNSAVED for cell in cells)):
            dropped.add(number)
            continue
        if cells[0].startswith(COMMENT_MARKS) and width > 1:
            is_file = exists(name)
            if (sheet.marks[number] in sheet.comments or not any(cells[1:])) and not (is_file and path_at == 0):
                reading().leave_out(name if is_file else "", "a comment", sheet.place(number))
                with_files += [sheet.place(number)] if is_file else []
                dropped.add(number)
                continue
        last = number, name
    if with_files:
        log.warning(
            f'{with_files[0]}: this line names a file, but begins with "# ", so it is taken for a comment '
            f"({len(with_files):,} such lines). If it is a row, put quotes around its first value."
        )
    if last and re.fullmatch(r"(grand )?totals?:?", last[1], re.IGNORECASE) and not exists(last[1]):
        reading().leave_out("", "a row of totals", sheet.place(last[0]))
        dropped.add(last[0])
    return dropped
