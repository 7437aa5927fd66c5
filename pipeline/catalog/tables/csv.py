"""Tables of text, as people save them: any separator, a title above the header, blank rows, quotes."""

import csv
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from pipeline.catalog.tables.files import read_text
from pipeline.catalog.tables.header import Expected, Header, find_header
from pipeline.catalog.tables.sheet import Sheet, columns_of
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

SEPARATORS = ",;\t| "  # of two that do equally well, the earlier is taken
COMMENT_MARKS = ("# ", "```")
LONGEST = 100_000  # letters of a line that are looked at, to find the header


def read_csv(path: AnyPath, encoding: str, expected: Expected) -> Sheet | None:
    """Tries each separator on many lines. Returns None if none gives the expected table."""
    text = read_text(path, encoding)
    lines = text.removesuffix("\n").split("\n")
    separators = [separator for separator in SEPARATORS if separator == "," or separator in text]
    headers = {separator: _header(lines, separator, expected) for separator in separators}
    candidates = [(header, separator) for separator, header in headers.items() if header]
    if not candidates:
        return None
    header, separator = max(candidates, key=lambda pair: pair[0].rank)
    rows, marks = _rows(path, lines, header.first_row, separator)
    return Sheet(
        f"{path}, line {header.line + 1}",
        header.names,
        columns_of(path, header.names, rows),
        f"{path}, line ",
        marks,
        comments={mark for mark in marks if lines[mark - 1].lstrip().startswith(COMMENT_MARKS)},
        blanks={mark for mark in marks if not lines[mark - 1].strip(" ")},
        above=[_line(lines, separator, number) for number in range(header.line)],
    )


def _header(lines: list[str], separator: str, expected: Expected) -> Header | None:
    header = find_header(partial(_line, lines, separator), len(lines), expected)
    if not header or separator != " " or expected.of_numbers:
        return header
    # If another separator also gives a column of files, the spaces belong to names. "Video list" is a title.
    line = lines[header.line].strip(SEPARATORS)
    others = [other for other in SEPARATORS[:-1] if other in line]
    has_other = "\t" in others or any(find_header(partial(_line, [line], other), 1, expected) for other in others)
    is_title = header.rank[0] == 1 and not (header.rank[1] and len(header.names) > 2)
    return None if has_other or is_title else header


def _line(lines: list[str], separator: str, number: int) -> list[str]:
    """Returns the cells of the row that begins at this line. A quoted cell may run over several lines."""
    try:
        cells: list[str] = next(_reader((line[:LONGEST] for line in lines[number : number + 5]), separator), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _rows(path: AnyPath, lines: list[str], top: int, separator: str) -> tuple[list[list[str]], list[int]]:
    """Returns each row's cells, and the number of its line."""
    reader = _reader(lines[top:], separator)
    rows, marks = [], []
    begin = top
    try:
        for cells in reader:
            end = top + reader.line_num
            if end > begin + 1 or (cells and "\n" in cells[-1]):  # a stray quote would swallow the rows below it
                closed = [re.sub(r'" +(?=[,;|\t]|$)', '"', line) for line in lines[begin:end]]
                list(_reader(closed, separator, strict=True))
            rows.append([cell.strip() for cell in cells])
            marks.append(begin + 1)
            begin = end
    except csv.Error as error:
        raise UserError(f"{path}, line {begin + 1}: {error}. Look for an unclosed quote.") from None
    return rows, marks


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    ended = ((line.strip() if separator == " " else line) + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)
