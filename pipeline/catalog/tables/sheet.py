"""A table from any kind of file. Each value keeps the type that the file gave it, and in a CSV that is text."""

import datetime
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from pipeline.catalog.tables.cells import NO_NUMBER, WORDS_FOR_NUMBERS, has_decimal_comma, is_number, parse_numbers
from pipeline.catalog.tables.files import check_size
from pipeline.errors import UserError

Records = list[tuple[str, Any]]  # each record's place for messages, and the record


@dataclass(frozen=True)
class Sheet:
    """A table as a header and columns of values."""

    where: str
    header: list[str]  # empty if there is none
    columns: Sequence[Any]  # lists or arrays of values. There are more than in the header if a row is too long.
    prefix: str  # followed by one of the `marks`, it gives a row's place: "labels.csv, line " and 14
    marks: Sequence[object]
    is_typed: bool = False  # whether the file types its values, so that text stays text even if it looks like a number
    comments: Collection[object] = ()  # the marks of lines that begin like a comment, with no quote before that
    blanks: Collection[object] = ()  # the marks of lines with nothing in them, not even a separator
    above: Sequence[list[str]] = ()  # the lines above the header

    def __len__(self) -> int:
        return len(self.marks)

    def place(self, row: int) -> str:
        return f"{self.prefix}{self.marks[row]}"

    def values(self, at: int) -> list[Any]:
        column = self.columns[at]
        return column.tolist() if isinstance(column, np.ndarray) else column

    def texts(self, at: int) -> list[str]:
        return list(map(cell_text, self.values(at))) if self.is_typed else self.columns[at]

    def numbers(self, at: int) -> np.ndarray:
        """Returns the column as numbers, with NaN for an empty cell. Lists of one shape add axes."""
        column = self.columns[at]
        if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
            return column
        if not self._has_decimal_comma:
            with suppress(ValueError, TypeError):  # a hundred times as quick, for a column as a program wrote it
                return np.array(column, np.float64)
        cells = [(self.place(row), text) for row, text in enumerate(self.texts(at))]
        return np.array(parse_numbers(cells, self._has_decimal_comma))

    @cached_property
    def _has_decimal_comma(self) -> bool:
        """Whether any column has a decimal comma, as in 0,5. If so, 1.049 may have a thousands mark."""
        cells = () if self.is_typed else (cell for column in self.columns for cell in column[:: len(self) // 100 + 1])
        return has_decimal_comma(cell for cell in cells if "," in cell and is_number(cell))

    def holds_numbers(self, at: int) -> bool:
        """Whether most of the column is numbers. `numbers` then raises at any cell that is not one."""
        column = self.columns[at]
        if isinstance(column, np.ndarray):
            return column.dtype.kind in "biuf"
        filled = [value for value in column[:: len(column) // 1000 + 1] if cell_text(value).lower() not in NO_NUMBER]
        if self.is_typed:
            return all(np.asarray(value, object).size and _is_numeric(value) for value in filled)
        return 2 * sum(is_number(text) or text.lower() in WORDS_FOR_NUMBERS for text in filled) >= len(filled)

    def take(self, rows: Sequence[int]) -> Self:
        columns = [
            column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows] for column in self.columns
        ]
        return replace(self, columns=columns, marks=[self.marks[row] for row in rows])

    def without(self, rows: Collection[int]) -> Self:
        return self.take([row for row in range(len(self)) if row not in rows]) if rows else self

    def plain(self, *, keep_blanks: bool = False) -> Self:
        """Returns the sheet without comments, blank lines and repeats of the header."""
        dropped = {*self.comments, *(() if keep_blanks else self.blanks)}
        rows = {row for row, mark in enumerate(self.marks) if mark in dropped}
        if self.header and not self.is_typed:
            alike = [row for row, cell in enumerate(self.columns[0]) if cell == self.header[0]]
            rows |= {
                row for row in alike if all(column[row] == name for column, name in zip(self.columns, self.header))
            }
        return self.without(rows)

    def with_columns(self, added: Mapping[str, list[Any]], hidden: int | None = None) -> Self:
        """Adds columns after the header's. A `hidden` one loses its name, so that it gets no role."""
        header = ["" if at == hidden else name for at, name in enumerate(self.header)]
        columns = [values if self.is_typed else list(map(cell_text, values)) for values in added.values()]
        return replace(self, header=[*header, *added], columns=[*self.columns[: len(header)], *columns])

    def require_even_rows(self) -> None:
        for row, extra in enumerate(zip(*self.columns[len(self.header) :])):
            if any(extra):
                count = len(self.header) + max(at for at, cell in enumerate(extra, 1) if cell)
                raise UserError(
                    f"{self.place(row)}: {count} values under a header of {len(self.header)}. "
                    "Put quotes around any value with the separator in it."
                )


def are_texts(values: Iterable[Any]) -> bool:
    return set(map(type, values)) - {type(None)} == {str}


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float | None)


def columns_of(path: object, header: list[str], rows: Sequence[list[str]]) -> list[list[str]]:
    """Turns rows of text into columns. Short rows are filled up."""
    check_size(path, cells=len(rows) * max(map(len, [header, *rows])))
    return [list(column[1:]) for column in zip_longest(header, *rows, fillvalue="")]


def sheet_of(where: str, records: Records) -> Sheet:
    if odd := next((place for place, record in records if not isinstance(record, Mapping)), None):
        raise UserError(f'{odd}: expected an object, such as {{"path": "a.mp4", "label": "wave"}}.')
    columns = columns_by_key(where, [record for _, record in records])
    return Sheet(where, list(columns), list(columns.values()), "", [place for place, _ in records], is_typed=True)


def columns_by_key(where: str, records: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for record in records for key in record)
    check_size(where, cells=len(records) * len(keys))
    return {str(key): [record.get(key) for record in records] for key in keys}


def cell_text(value: Any) -> str:
    """Returns a value as the text that a CSV would hold. Names, paths and times are parsed from that."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # a workbook has no other whole numbers
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=_plain)
    return str(value).strip()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
