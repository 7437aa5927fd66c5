"""AVA's table, and its list of actions."""

import math
import re
import unicodedata
from typing import NamedTuple

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.reading import reading
from pipeline.catalog.tables.base import places_of
from pipeline.catalog.tables.cells import clean_name, is_number, parse_numbers, parse_seconds
from pipeline.catalog.tables.csv import read_records
from pipeline.catalog.tables.files import read_text
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

# In AVA's order, which holds unless a header names them all.
COLUMNS = {
    "video": ["video", "videoid", "path", "file", "filename", "videoname"],
    "second": ["second", "seconds", "time", "timestamp", "middleframetimestamp", "start"],
    "left": ["left", "x1", "xmin"],
    "top": ["top", "y1", "ymin"],
    "right": ["right", "x2", "xmax"],
    "bottom": ["bottom", "y2", "ymax"],
    "action": ["action", "actionid", "label", "class"],
}
FORM = "video, second, left, top, right, bottom, action"


class BoxRow(NamedTuple):
    where: str
    video: str
    second: float
    box: tuple[float, ...]
    action: str  # empty where a table only gives the boxes


def read_boxes(path: AnyPath, encoding: str) -> list[BoxRow]:
    """Whatever stands above the first row of numbers is a title or a header."""
    places = list(range(len(COLUMNS)))
    rows: list[tuple[str, list[str]]] = []
    for where, cells, is_comment in read_records(path, path.read_bytes(), encoding):
        own = [cells[at] if at < len(cells) else "" for at in places]
        own[1:] = [unicodedata.normalize("NFKC", cell) for cell in own[1:]]
        numbers_in_it = sum(map(is_number, own[1:6]))
        if own[0].lower().rstrip(":") in ("total", "totals") and not own[1]:
            reading().leave_out("", "a row of totals", where)
        elif all(map(is_number, own[2:6])):
            rows.append((where, own))
        elif set(COLUMNS) - {"action"} <= (named := places_of(cells, COLUMNS)).keys():
            places = [named.get(name, len(cells)) for name in COLUMNS]
        elif own[0] and is_number(own[1]) and not any(own[2:]):  # as AVA writes a second at which nobody is seen
            reading().leave_out(own[0], "a second without a box", where)
        elif (rows or numbers_in_it > 2) and any(cells) and not is_comment:
            raise UserError(f'{where}: expected {FORM}, and found "{",".join(cells)[:80]}".')
    if not rows:
        raise UserError(f"{path} has no row of {FORM}.")
    numbers = parse_numbers([(where, cell) for where, own in rows for cell in own[2:6]])
    found = []
    for at, (where, (video, second, *_, action)) in enumerate(rows):
        if (seconds := parse_seconds(second, where, "," in second)) is None or not math.isfinite(seconds):
            raise UserError(f"{where}: the second is empty. Fill it in, or delete the row.")
        number = clean_name(action)
        action = str(int(number)) if number.isdecimal() else number
        found.append(BoxRow(where, video, seconds, tuple(numbers[4 * at : 4 * at + 4]), action))
    return found


def read_actions(path: AnyPath, encoding: str) -> dict[str, str]:
    """Each action's name by its number, from AVA's .pbtxt or from lines of names, which count from 1 as AVA's do."""
    if not path.is_file():
        raise UserError(f"data.classes: {path} is not a file.")
    names = {}
    for block in re.findall(r"\{([^{}]*)\}", read_text(path, encoding)):
        name, number = re.search(r'name:\s*"(.*)"', block), re.search(r"id:\s*(\d+)", block)
        if name and number:
            names[str(int(number[1]))] = name[1]
    if names:
        return names
    lines = ClassFile.read(path, encoding).names
    numbered = [re.fullmatch(r"(\d+)[\s,;:]+(.+)", name) for name in lines.values()]  # with gaps, as in 12, 17, 80
    if all(numbered):
        return {str(int(match[1])): match[2] for match in numbered if match}
    is_counted = re.match(r"\s*0\W", read_text(path, encoding)) or "0" not in lines
    return lines if is_counted else {str(int(number) + 1): name for number, name in lines.items()}
