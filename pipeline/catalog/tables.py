"""From a file to rows of cells, as people save it: any separator, a title above the header, blank rows, quotes."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.errors import UserError
from pipeline.files import find_files
from pipeline.stores import AnyPath

SEPARATORS = ",;\t| "
HEADER_WITHIN = 30  # lines
Columns = Mapping[str, Sequence[str]]  # each column's accepted names, best first; the first column is required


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
        """By its place in the header, whether or not that column has a role."""
        role = next((role for role, place in self.columns.items() if place == at), None)
        return row.cells[role] if role else row.others[self.header[at]]


def annotation_files(annotations: AnyPath, suffixes: Collection[str]) -> list[AnyPath]:
    """The file itself, or the files with these suffixes in the folder."""
    if not annotations.exists():
        raise UserError(f"data.annotations: {annotations} does not exist.")
    return [annotations / name for name in find_files(annotations, suffixes)] if annotations.is_dir() else [annotations]


def read_text(path: AnyPath, encoding: str) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(
            f"{path} cannot be read here. Save the sheet as CSV (or, for data=list, as .xlsx), and name that file."
        )
    try:
        text = io.TextIOWrapper(io.BytesIO(path.read_bytes()), encoding).read().lstrip("\ufeff")
    except UnicodeError:
        text = "\0"
    except LookupError:
        raise UserError(f'data.encoding: "{encoding}" is not an encoding. Try utf-8, utf-16 or cp1252.') from None
    if "\0" in text:
        raise UserError(f"{path} is not {encoding} text. Save it as UTF-8, or set data.encoding (cp1252, utf-16, ...).")
    return text


def read_lines(path: AnyPath, encoding: str) -> list[tuple[str, str]]:
    """The lines that hold something, each after its place for messages."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)
    return [(f"{path}, line {number}", line.strip()) for number, line in lines if re.search(r'[^\s,;|"]', line)]


def read_table(path: AnyPath, encoding: str, columns: Columns) -> Table | None:
    """None if the file has no header."""
    lines = read_text(path, encoding).split("\n")
    if not (found := _find_header(lines, columns)):
        return None
    top, separator = found
    records = _records(path, lines, top, separator)
    where, header = next(records)
    return make_table(where, _trimmed(header), records, columns)


def make_table(where: str, header: list[str], records: Iterable[tuple[str, list[str]]], columns: Columns) -> Table:
    """Gives the columns their roles, whatever the kind of file. Each record is a place and its cells."""
    places, names = places_of(header, columns), list(map(plain_name, header))
    if twice := next((header[at] for at in places.values() if names.count(names[at]) > 1), None):
        raise UserError(f'{where}: two columns are called "{twice}". Rename one.')
    others = {name: at for at, name in enumerate(header) if name and at not in places.values()}
    rows = []
    for where, cells in records:
        if not any(cells) or cells[: len(header)] == header or (cells[0].startswith(("# ", "```")) and len(header) > 1):
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{where}: {len(cells)} values under a header of {len(header)}. "
                "Put quotes around any value with the separator in it."
            )
        cells = cells + [""] * (len(header) - len(cells))
        by_role = {role: cells[at] for role, at in places.items()}
        if "\n" in by_role[next(iter(columns))]:
            raise UserError(f"{where}: a file's name runs over several lines. Look for an unclosed quote.")
        rows.append(Row(where, by_role, {name: cells[at] for name, at in others.items()}))
    return Table(header, places, rows)


def _records(path: AnyPath, lines: list[str], top: int, separator: str) -> Iterator[tuple[str, list[str]]]:
    reader, begin = _reader(lines[top:], separator), top
    try:
        for cells in reader:
            end = top + reader.line_num
            if any("\n" in cell for cell in cells):  # a stray quote would swallow the rows below it without a word
                closed = [re.sub(r'" +(?=[,;|\t]|$)', '"', line) for line in lines[begin:end]]
                list(_reader(closed, separator, strict=True))
            yield f"{path}, line {begin + 1}", [cell.strip() for cell in cells]
            begin = end
    except csv.Error as error:
        raise UserError(f"{path}, line {begin + 1}: {error}. Look for an unclosed quote.") from None


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    ended = ((line.strip() if separator == " " else line) + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str] | None:
    """The line and separator that name most columns. A title can name some too, but comes earlier."""
    best, best_score = None, (0, False)
    starts = [line[:10_000] for line in lines[: HEADER_WITHIN + 5]]
    for number in range(min(HEADER_WITHIN, len(lines))):
        for separator in SEPARATORS[::-1]:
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


def places_of(header: list[str], columns: Columns) -> dict[str, int]:
    names, places = list(map(plain_name, header)), {}
    for role, accepted in columns.items():
        if name := next((name for name in accepted if name in names), None):
            places[role] = names.index(name)
    return places


def plain_name(name: str) -> str:
    """ "Start time (s)" is "starttime"."""
    name = unicodedata.normalize("NFC", name).casefold()
    return re.sub(r"\((s|sec|secs|seconds|hh:mm:ss)\)|[\s_#.:*-]", "", name)
