"""Finds the header of a table, below any title. It serves labels, logs, boxes and points, in text and in workbooks."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pipeline.catalog.reading import known
from pipeline.catalog.tables.cells import NO_NUMBER, TRUTHS, is_number

HEADER_WITHIN = 30  # lines
SAMPLE = 12  # lines, which show what a row looks like
Columns = Mapping[str, Sequence[str]]  # each column's accepted names, best first; the first column is required
Line = Callable[[int], list[str]]  # gives the cells of the line with this number


class Expected(NamedTuple):
    columns: Columns
    of_numbers: bool = False  # whether rows have numbers. A header then shows by having none, whatever its names are.


class Header(NamedTuple):
    rank: tuple[float, ...]  # the higher, the better these cells make a table
    line: int  # without a header, that of the first row
    names: list[str]
    first_row: int


def find_header(line: Line, count: int, expected: Expected) -> Header | None:
    """The header is the line that names most columns. A title can name some too, but comes earlier."""
    if expected.of_numbers:
        return _above_numbers(line, count, expected.columns)
    lines = dict(enumerate(map(line, range(min(count, HEADER_WITHIN)))))
    number, named = _best_named(lines, expected.columns)
    if not named:
        return None
    below = [len(cells) for cells in map(line, range(number + 1, min(count, number + SAMPLE))) if any(cells)]
    as_wide = below.count(len(lines[number])) if len(lines[number]) > 1 else 0
    return Header((named, as_wide), number, _trimmed(lines[number]), number + 1)


def _best_named(lines: Mapping[int, list[str]], columns: Columns) -> tuple[int, int]:
    """Returns that line's number, and how many columns it names. Of a header that is repeated, the first counts."""
    roles = {number: places_of(cells, columns) for number, cells in lines.items()}
    named, best = max(
        ((len(own), number) for number, own in roles.items() if next(iter(columns)) in own), default=(0, 0)
    )
    if named and not known().as_begun:  # whose items began below the last one
        best = next(number for number, cells in lines.items() if cells == lines[best])
    return best, named


def _above_numbers(line: Line, count: int, columns: Columns) -> Header | None:
    """Where no line has a known name, the header is the last one above the rows that is as wide as they are."""
    numbers = [*range(count // 2, count, count // SAMPLE // 2 + 1), *range(min(count, HEADER_WITHIN))[::-1]]
    rows = [cells for cells in map(line, numbers[: 2 * SAMPLE]) if any(map(_is_value, cells))]
    if not rows:
        return None
    width = Counter(map(len, rows)).most_common(1)[0][0]
    kinds = [
        [_is_value(cell) for cell in own if _is_filled(cell)] for own in zip(*(r for r in rows if len(r) == width))
    ]
    numeric = [at for at, own in enumerate(kinds) if own and 2 * sum(own) >= len(own)]

    def is_row(cells: list[str]) -> bool:
        found = [_is_value(cells[at]) for at in numeric if at < len(cells) and _is_filled(cells[at])]
        return len(cells) > max(numeric, default=0) // 2 and 2 * sum(found) > len(found) and not _is_comment(cells)

    first = next((number for number in range(count) if is_row(line(number))), count)
    others = {number: line(number) for number in range(min(count, max(first, HEADER_WITHIN)))}
    others = {number: _unmarked(cells, width) for number, cells in others.items() if not is_row(cells)}
    filled = max(at for at, own in enumerate(kinds) if own) + 1
    fitting = {number: cells for number, cells in others.items() if _fits(cells, filled)}
    number, named = _best_named(fitting, columns)
    if not named and _is_numbered_header(line(first), line(first + 1)):
        number, fitting[first] = first, line(first)
    elif not named:
        number = max((at for at, cells in fitting.items() if at < first and not any(cells[width:])), default=first)
    names = fitting.get(number, [])
    names = names[: max(filled, len(_trimmed(names)))]
    begin = number + bool(names)
    while begin < first and any(_is_filled(cell) for at, cell in enumerate(line(begin)) if at in numeric):  # units
        begin += 1
    share = sum(map(sum, kinds)) / sum(map(len, kinds))
    return Header((named, width > 1 and len(names) <= width and bool(names), share), number, names, begin)


def _is_filled(cell: str) -> bool:
    return cell.lower() not in NO_NUMBER


def _is_value(cell: str) -> bool:
    """A number, a truth, a date or a time."""
    return cell.lower() in TRUTHS or is_number(re.sub(r"(?<=\d)[-:/T +](?=\d\d)|Z$", "", cell))


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and (cells[0] == "#" or cells[0].startswith("# "))


def _unmarked(cells: list[str], width: int) -> list[str]:
    """NumPy writes a header as a comment: "# time x y"."""
    return cells[1:] if cells[:1] == ["#"] and len(cells) > width else [cell.removeprefix("# ") for cell in cells]


def _fits(cells: list[str], filled: int) -> bool:
    return len(cells) >= filled and 2 * sum(map(bool, cells)) >= filled


def _is_numbered_header(cells: list[str], below: list[str]) -> bool:
    """pandas names the columns of an array 0, 1, 2, and leaves the name of its index empty."""
    has_index = cells[:1] == [""] and any(below[:1])
    names = cells[has_index:]
    has_fractions = any(re.search("[.,]", cell) for cell in below)
    return names == list(map(str, range(len(names)))) and (has_index or (has_fractions and len(names) > 2))


def _trimmed(header: list[str]) -> list[str]:
    while header and not header[-1]:
        header = header[:-1]
    return header


def places_of(header: list[str], columns: Columns) -> dict[str, int]:
    """The place in the header of each role that has one."""
    names = {plain_name(name): at for at, name in reversed(list(enumerate(header)))}
    found = {role: next((name for name in accepted if name in names), None) for role, accepted in columns.items()}
    return {role: names[name] for role, name in found.items() if name}


def plain_name(name: str) -> str:
    """Reduces a column's name for matching: "Start time (s)" becomes "starttime"."""
    name = unicodedata.normalize("NFC", name).casefold()
    return re.sub(r"\((s|sec|secs|seconds|hh:mm:ss)\)|[\s_#.:*-]", "", name)
