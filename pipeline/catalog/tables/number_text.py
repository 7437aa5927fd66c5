"""Named columns of numbers, from text as loggers and spreadsheets save it."""

import re
from collections import Counter

import numpy as np

from pipeline.catalog.tables.base import plain_name
from pipeline.catalog.tables.cells import NO_NUMBER, is_number, parse_numbers
from pipeline.catalog.tables.csv import read_records
from pipeline.errors import BadFile, UserError
from pipeline.storage.base import AnyPath

UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "seconds"], 1.0),
    **dict.fromkeys(["ms", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "\N{GREEK SMALL LETTER MU}s", "micros", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-9),
}
TIME = re.compile(rf"(?:time|timestamp|t|elapsed|elapsedtime|datetime|unixtime|)(|{'|'.join(UNITS)})")
FRAME = re.compile(r"frames?(index|idx|number|num|no|nr|id)?|coords")  # DeepLabCut calls it coords
TRUTHS = {"true": "1", "false": "0"}


def time_unit(name: str) -> str | None:
    """The unit in the name of a column of times, which may be "". None for any other column, or a lone "s"."""
    plain = plain_name(re.sub(r"[()\[\]]", " ", name))
    match = TIME.fullmatch(plain)
    return match[1] if match and plain not in ("", "s") else None


def text_columns(path: AnyPath, content: bytes, encoding: str) -> list[tuple[str, np.ndarray]]:
    records = [record for record in read_records(path, content, encoding) if any(record.cells)]
    top = next((at for at, record in enumerate(records) if _is_row(record.cells)), None)
    if top is None:
        raise BadFile(path, "has no rows of numbers")
    if top + 1 < len(records) and _is_numbered_header(records[top].cells, records[top + 1].cells):
        top += 1
    rows = [record for record in records[top:] if not record.commented]
    width = Counter(len(record.cells) for record in rows).most_common(1)[0][0]
    if uneven := next((record for record in rows if any(record.cells[width:])), None):
        raise UserError(f"{uneven.where}: {len(uneven.cells)} values, where other rows have {width}")
    headers = [record.cells for record in records[:top]]
    filled = max(at for record in rows for at, cell in enumerate(record.cells) if cell) + 1
    names = _header(headers, filled, width)
    if headers and not names:
        raise BadFile(path, f"its rows have {width} values, and no line above them names as many")
    columns = []
    for at, name in enumerate(names or [f"column {at + 1}" for at in range(width)]):
        cells = [(where, "".join(cells[at : at + 1])) for where, cells, _ in rows]
        if name or any(text for _, text in cells):
            columns.append((name or ("" if at == 0 else f"column {at + 1}"), _parsed(name, cells)))
    return columns


def _is_row(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in NO_NUMBER]
    return 2 * sum(is_number(re.sub(r"(?<=\d)[-:T +](?=\d)|Z$", "", cell)) for cell in filled) >= len(filled) > 0


def _is_numbered_header(cells: list[str], below: list[str]) -> bool:
    """pandas names the columns of an array 0, 1, 2, and leaves the name of its index empty."""
    has_index = cells[0] == "" and below[0] != ""
    names = cells[has_index:]
    has_fractions = any(re.search("[.,]", cell) for cell in below)
    return names == list(map(str, range(len(names)))) and (has_index or (has_fractions and len(names) > 2))


def _header(lines: list[list[str]], filled: int, width: int) -> list[str] | None:
    """Of several lines above the rows, such as a title, names and units: one with a time or frame, or the last."""
    fitting = []
    for cells in lines:
        cells = cells[1:] if cells[0] == "#" and len(cells) > width else [cells[0].lstrip("# "), *cells[1:]]
        if len(cells) >= filled and not any(cells[width:]) and 2 * sum(map(bool, cells)) >= filled:
            fitting.append(cells[:width])
    for cells in reversed(fitting):
        if any(time_unit(cell) is not None or FRAME.fullmatch(plain_name(cell)) for cell in cells):
            return cells
    return fitting[-1] if fitting else None


def _parsed(name: str, cells: list[tuple[str, str]]) -> np.ndarray:
    """Numbers, unless most of the column is text."""
    texts = [text for _, text in cells]
    if time_unit(name) is not None and any(":" in text for text in texts):
        return np.array(texts)
    try:
        return np.array(texts, np.float64)  # a hundred times as quick, for a column as a program wrote it
    except ValueError:
        cells = [(where, TRUTHS.get(text.lower(), text)) for where, text in cells]
    filled = [text for _, text in cells if text.lower() not in NO_NUMBER]
    return np.array(parse_numbers(cells)) if 2 * sum(map(is_number, filled)) >= len(filled) else np.array(texts)
