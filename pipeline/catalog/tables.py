"""Annotation files as people save them: any separator, a title above the header, blank rows, quotes."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import UserError
from pipeline.files import find_files

SEPARATORS = ",;\t| "
HEADER_WITHIN = 30  # lines
Columns = Mapping[str, Sequence[str]]  # each column's accepted names, best first; the first column is required


class Row(NamedTuple):
    where: str  # "labels.csv, line 14"
    cells: dict[str, str]


class Table(NamedTuple):
    header: list[str]
    columns: dict[str, int]
    rows: list[Row]


def annotation_files(annotations: Path, suffixes: Collection[str]) -> list[Path]:
    """The file itself, or the files with these suffixes in the folder."""
    if not annotations.exists():
        raise UserError(f"data.annotations: {annotations} does not exist.")
    return [annotations / name for name in find_files(annotations, suffixes)] if annotations.is_dir() else [annotations]


def read_text(path: Path, encoding: str) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is a workbook. Save the sheet as CSV, and name that file.")
    try:
        text = path.read_text(encoding).lstrip("\ufeff")
    except UnicodeError:
        text = "\0"
    except LookupError:
        raise UserError(f'data.encoding: "{encoding}" is not an encoding. Try utf-8, utf-16 or cp1252.') from None
    if "\0" in text:
        raise UserError(f"{path} is not {encoding} text. Save it as UTF-8, or set data.encoding (cp1252, utf-16, ...).")
    return text


def read_lines(path: Path, encoding: str) -> list[tuple[str, str]]:
    """The lines that hold something, each after its place for messages."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)
    return [(f"{path}, line {number}", line.strip()) for number, line in lines if re.search(r'[^\s,;|"]', line)]


def read_table(path: Path, encoding: str, columns: Columns) -> Table | None:
    """None if the file has no header."""
    lines = read_text(path, encoding).split("\n")
    if not (found := _find_header(lines, columns)):
        return None
    top, separator, header, places = found
    names = list(map(_plain, header))
    if twice := next((header[at] for at in places.values() if names.count(names[at]) > 1), None):
        raise UserError(f'{path}, line {top + 1}: two columns are called "{twice}". Rename one.')
    rows = []
    body = [line.strip() if separator == " " else line for line in lines[top + 1 :]]
    reader = csv.reader((line + "\n" for line in body), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            where, cells = f"{path}, line {top + 1 + reader.line_num}", [cell.strip() for cell in cells]
            row = {name: cells[at] if at < len(cells) else "" for name, at in places.items()}
            if any("\n" in value for value in row.values()):
                raise UserError(f"{where}: a value runs over several lines. Look for an unclosed quote above.")
            if not any(cells) or cells[: len(header)] == header or (cells[0].startswith("# ") and len(header) > 1):
                continue
            if any(cells[len(header) :]):
                raise UserError(
                    f"{where}: {len(cells)} values under a header of {len(header)}. "
                    f"Put quotes around any value with {separator!r} in it."
                )
            rows.append(Row(where, row))
    except csv.Error as error:
        raise UserError(f"{path}, line {top + 1 + reader.line_num}: {error}. Look for an unclosed quote.") from None
    return Table(header, places, rows)


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str, list[str], dict[str, int]] | None:
    """The line and separator that name most columns. A title can name some too, but comes earlier."""
    best, best_score = None, (0, False)
    for number, line in enumerate(lines[:HEADER_WITHIN]):
        for separator in SEPARATORS[::-1]:
            text = line[:10_000].strip() if separator == " " else line[:10_000]
            header = [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
            while header and not header[-1]:
                header.pop()
            names = list(map(_plain, header))
            places = {}
            for column, accepted in columns.items():
                if name := next((name for name in accepted if name in names), None):
                    places[column] = names.index(name)
            score = (len(places), separator != " ")
            if next(iter(columns)) in places and score >= best_score and score != (1, False):
                best, best_score = (number, separator, header, places), score
    return best


def _plain(name: str) -> str:
    """ "Start time (s)" is "starttime"."""
    return re.sub(r"\((s|sec|secs|seconds|hh:mm:ss)\)|[\s_#.:*-]", "", name.casefold())
