"""Tables of text, as people save them: any separator, a title above the header, blank rows, quotes."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.catalog.tables.base import COMMENT_MARKS, HEADER_WITHIN, Columns, Record, Sheet, places_of
from pipeline.catalog.tables.files import read_text
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

SEPARATORS = "|\t;,"


def read_sheet(path: AnyPath, encoding: str, columns: Columns) -> Sheet | None:
    """Reads a table of text, or returns None if the file has no header."""
    lines = read_text(path, encoding).split("\n")
    if not (found := _find_header(lines, columns)):
        return None
    top, separator = found
    header, *records = _records(path, lines, top, separator)
    return Sheet(header.where, _trimmed(header.cells), records)


def read_records(path: AnyPath, content: bytes, encoding: str) -> list[Record]:
    """Reads a table whose columns have no known names. A line well below any title shows the separator."""
    lines = read_text(path, encoding).split("\n")
    filled = [line.strip() for line in lines if re.search(r'[^\s,;|"]', line)] or [""]
    sample = filled[len(filled) * 2 // 3]
    return list(_records(path, lines, 0, next((each for each in SEPARATORS if each in sample), " ")))


def _records(path: AnyPath, lines: list[str], top: int, separator: str) -> Iterator[Record]:
    reader = _reader(lines[top:], separator)
    begin = top
    try:
        for cells in reader:
            end = top + reader.line_num
            if any("\n" in cell for cell in cells):  # a stray quote would swallow the rows below it without a word
                closed = [re.sub(r'" +(?=[,;|\t]|$)', '"', line) for line in lines[begin:end]]
                list(_reader(closed, separator, strict=True))
            commented = lines[begin].lstrip().startswith(COMMENT_MARKS)
            yield Record(f"{path}, line {begin + 1}", [cell.strip() for cell in cells], commented)
            begin = end
    except csv.Error as error:
        raise UserError(f"{path}, line {begin + 1}: {error}. Look for an unclosed quote.") from None


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    ended = ((line.strip() if separator == " " else line) + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str] | None:
    """Finds the line and separator that name most columns. A title can name some too, but comes earlier."""
    best, best_score = None, (0, False)
    starts = [line[:10_000] for line in lines[: HEADER_WITHIN + 5]]
    for number in range(min(HEADER_WITHIN, len(lines))):
        for separator in _separators(starts[number], columns):
            records = _reader(starts[number : number + 5], separator)
            header: list[str] = next(records, [])
            places = places_of(header, columns)
            score = (len(places), separator != " ")
            is_title = score == (1, False) and not len(header) == len(next(records, [])) > 2  # such as "Video list"
            if next(iter(columns)) in places and score >= best_score and not is_title:
                best, best_score = (number, separator), score
    return best


def _trimmed(header: list[str]) -> list[str]:
    while header and not header[-1]:
        header = header[:-1]
    return header


def _separators(line: str, columns: Columns) -> str:
    """Lists the separators to try. Beside tabs, or one that gives the files a column, a space is in a name."""
    for separator in (each for each in SEPARATORS if each in line.strip(f"{SEPARATORS} ")):
        if separator == "\t" or next(iter(columns)) in places_of(next(_reader([line], separator), []), columns):
            return SEPARATORS
    return f" {SEPARATORS}"
