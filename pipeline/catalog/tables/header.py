"""Finds the header of a table, below any title. It serves labels, logs, boxes and points, in text and in workbooks."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from pipeline.catalog.reading import known
from pipeline.catalog.tables.cells import NO_NUMBER, WORDS_FOR_NUMBERS, is_number

HEADER_WITHIN = 30  # lines
SAMPLE = 12  # lines, which show what a row looks like
MOST_LOOKED_AT = 600  # the most lines that are searched for that sample
AcceptedNames = Mapping[str, Sequence[str]]  # each column's accepted names, best first; the first column is required
Line = Callable[[int], list[str]]  # gives the cells of the line with this number


class Expected(NamedTuple):
    """What a caller knows about the table that it wants. This is how its header is found."""

    columns: AcceptedNames
    # Whether the rows hold numbers. If so, the header is a line without numbers, whatever its names are.
    of_numbers: bool = False


class Header(NamedTuple):
    rank: tuple[float, ...]  # the higher, the better these cells make a table
    line: int  # the header's line, or without a header the first row's
    names: list[str]
    first_row: int


def find_header(line: Line, count: int, expected: Expected) -> Header | None:
    """Returns the header, which is the line that names most columns. A title may name some too, but comes earlier."""
    if expected.of_numbers:
        return _above_numbers(line, count, expected.columns)
    lines = dict(enumerate(map(line, range(min(count, HEADER_WITHIN)))))
    number, named = _best_named(lines, expected.columns)
    if not named:
        return None
    below = [len(cells) for cells in map(line, range(number + 1, min(count, number + SAMPLE))) if any(cells)]
    as_wide = below.count(len(lines[number])) if len(lines[number]) > 1 else 0
    return Header((named, as_wide), number, _trimmed(lines[number]), number + 1)


def _best_named(lines: Mapping[int, list[str]], columns: AcceptedNames) -> tuple[int, int]:
    """Returns the number of the line that names most columns, and how many. Of a repeated header, the first counts."""
    roles = {number: places_of(cells, columns) for number, cells in lines.items()}
    named, best = max(
        ((len(places), number) for number, places in roles.items() if next(iter(columns)) in places), default=(0, 0)
    )
    if named and not known().as_begun:  # in an earlier release's run, the items began below the last repeat
        best = next(number for number, cells in lines.items() if cells == lines[best])
    return best, named


class Body(NamedTuple):
    """What the rows of a table of numbers look like."""

    width: int
    filled: int  # the width without the columns at the end that are empty
    numeric: list[int]  # the columns that hold numbers
    share: float  # of the filled cells that are numbers

    @classmethod
    def of(cls, line: Line, count: int) -> "Body | None":
        """Samples the file's rows. It prefers lines from the second half, where there is no title."""
        step = count // MOST_LOOKED_AT + 1
        numbers = sorted(range(0, count, step), key=lambda number: (number < count // 2, number // step % SAMPLE))
        rows = list(islice((cells for cells in map(line, numbers) if any(map(_is_value, cells))), 2 * SAMPLE))
        if not rows:
            return None
        width = Counter(map(len, rows)).most_common(1)[0][0]
        columns = zip(*(cells for cells in rows if len(cells) == width))
        are_values = [[_is_value(cell) for cell in column if _is_filled(cell)] for column in columns]
        filled = max(at for at, column in enumerate(are_values) if column) + 1
        numeric = [at for at, column in enumerate(are_values) if column and 2 * sum(column) >= len(column)]
        return cls(width, filled, numeric, sum(map(sum, are_values)) / sum(map(len, are_values)))

    def tally(self, cells: list[str]) -> tuple[int, int]:
        """Returns how many numbers and how many words a line has in the columns of numbers."""
        are_values = [_is_value(cells[at]) for at in self.numeric if at < len(cells) and _is_filled(cells[at])]
        return sum(are_values), len(are_values) - sum(are_values)

    def is_row(self, cells: list[str]) -> bool:
        numbers, words = self.tally(cells)
        return len(cells) > max(self.numeric, default=0) // 2 and numbers > words and not _is_comment(cells)


def _above_numbers(line: Line, count: int, columns: AcceptedNames) -> Header | None:
    """Finds the header of a table of numbers. Without a known name, it is the last full line above the rows."""
    body = Body.of(line, count)
    if body is None:
        return None
    first = next((number for number in range(count) if body.is_row(line(number))), count)
    fitting = {}
    for number in range(min(count, max(first, HEADER_WITHIN))):
        cells = line(number)
        if not body.is_row(cells):
            cells = _unmarked(cells, body.width)
            if _fits(cells, body.filled) and body.tally(cells)[1]:
                fitting[number] = cells
        elif body.tally(cells)[0] > max(len(body.numeric) // 2, 1):  # so it is no title, such as "Rate,30"
            break
    number, named = _best_named(fitting, columns)
    if not named and _is_numbered_header(line(first), line(first + 1)):
        number, fitting[first] = first, line(first)
    elif not named:
        number = max(
            (at for at, cells in fitting.items() if at < first and not any(cells[body.width :])), default=first
        )
    names = fitting.get(number, [])
    names = names[: max(body.filled, len(_trimmed(names)))]
    begin = number + bool(names)
    while begin < first and body.tally(line(begin))[1]:  # a line of units
        begin += 1
    while not names and begin and len(line(begin - 1)) == body.width and not any(map(_is_filled, line(begin - 1))):
        number = begin = begin - 1  # an empty row is still a row
    return Header((named, body.width > 1 and 0 < len(names) <= body.width, body.share), number, names, begin)


def _is_filled(cell: str) -> bool:
    return cell.lower() not in NO_NUMBER


def _is_value(cell: str) -> bool:
    """Whether a cell is a number, a boolean, a date or a time."""
    return cell.lower() in WORDS_FOR_NUMBERS or is_number(re.sub(r"(?<=\d)[-:/T +](?=\d\d)|Z$", "", cell))


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and (cells[0] == "#" or cells[0].startswith("# "))


def _unmarked(cells: list[str], width: int) -> list[str]:
    """Removes the comment mark from a header that NumPy wrote, such as "# time x y"."""
    return cells[1:] if cells[:1] == ["#"] and len(cells) > width else [cell.removeprefix("# ") for cell in cells]


def _fits(cells: list[str], filled: int) -> bool:
    return len(cells) >= filled and 2 * sum(map(bool, cells)) >= filled


def _is_numbered_header(cells: list[str], below: list[str]) -> bool:
    """Whether the cells are pandas's default header: 0, 1, 2, with an empty name for any index."""
    has_index = cells[:1] == [""] and any(below[:1])
    names = cells[has_index:]
    has_fractions = any(re.search("[.,]", cell) for cell in below)
    return names == list(map(str, range(len(names)))) and (has_index or (has_fractions and len(names) > 2))


def _trimmed(header: list[str]) -> list[str]:
    while header and not header[-1]:
        header = header[:-1]
    return header


def places_of(header: list[str], columns: AcceptedNames) -> dict[str, int]:
    """Maps each role to the position of its column in the header, if it has one."""
    names = {plain_name(name): at for at, name in reversed(list(enumerate(header)))}
    matched = {role: next((name for name in accepted if name in names), None) for role, accepted in columns.items()}
    return {role: names[name] for role, name in matched.items() if name}


def plain_name(name: str) -> str:
    """Reduces a column's name for matching: "Start time (s)" becomes "starttime"."""
    name = unicodedata.normalize("NFC", name).casefold()
    return re.sub(r"\((s|sec|secs|seconds|hh:mm:ss)\)|[\s_#.:*-]", "", name)
