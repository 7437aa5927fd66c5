"""Tables of boxes, and AVA's list of actions."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.reading import TableReading, known, reading, stop_unless_begun
from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.streams.clocks import FRAME_NAMES
from pipeline.catalog.tables.cells import NO_NUMBER, clean_name, is_number, parse_seconds
from pipeline.catalog.tables.columns import GUESSES
from pipeline.catalog.tables.files import read_text
from pipeline.catalog.tables.formats import read_sheet
from pipeline.catalog.tables.header import Expected, places_of, plain_name
from pipeline.catalog.tables.sheet import Sheet
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

BoxColumn = Literal[
    "video", "second", "millisecond", "frame", "left", "top", "right", "bottom", "center_x", "center_y",
    "width", "height", "picture_width", "picture_height", "action", "split", "group", "none",
]  # fmt: skip
NAMES = {
    "video": ["video", "videoid", *GUESSES["path"], "image", "imageid"],
    "second": [
        "second",
        "seconds",
        "time",
        "timestamp",
        "middleframetimestamp",
        "start",
        "sec",
        "t",
        "times",
        "timesec",
    ],
    "millisecond": ["millisecond", "milliseconds", "ms", "timems", "time(ms)", "timestampms"],
    "frame": FRAME_NAMES,
    "left": ["left", "x1", "xmin", "xtl", "bbleft", "bboxleft", "x"],
    "top": ["top", "y1", "ymin", "ytl", "bbtop", "bboxtop", "y"],
    "right": ["right", "x2", "xmax", "xbr"],
    "bottom": ["bottom", "y2", "ymax", "ybr"],
    "center_x": ["centerx", "centrex", "xcenter", "xcentre", "cx", "xc"],
    "center_y": ["centery", "centrey", "ycenter", "ycentre", "cy", "yc"],
    "width": ["width", "w", "bbwidth", "bboxwidth", "boxwidth"],
    "height": ["height", "h", "bbheight", "bboxheight", "boxheight"],
    "picture_width": ["imagewidth", "imgwidth", "framewidth", "videowidth"],
    "picture_height": ["imageheight", "imgheight", "frameheight", "videoheight"],
    "action": ["action", "actionid", *GUESSES["label"], "labelname", "activity", "categoryid", "labelid"],
    "outside": ["outside"],  # CVAT's mark for an object that has gone
    "split": GUESSES["split"],
    "group": GUESSES["group"],
}
AVA = ["video", "second", "left", "top", "right", "bottom", "action"]
FORM = ", ".join(AVA)
# The ways to give a box. The first that a table has is used, and any other must agree with it.
BOX_FORMS = [
    ("left", "top", "right", "bottom"),
    ("left", "top", "width", "height"),
    ("center_x", "center_y", "width", "height"),
]
# Matches the names of columns that can be ignored, because they give neither a box's position, time nor action.
HARMLESS = re.compile(
    r"(?i)^$|^id$|(person|track|entity|object|instance)(.?id)?$|score|conf|index|unnamed|note|comment|annotator"
)

WIDE = str.maketrans({chr(ord(letter) + 0xFEE0): letter for letter in "0123456789.,:-"})


class BoxRow(NamedTuple):
    where: str
    video: str
    second: float | None
    frame: int | None
    box: tuple[float, ...]  # left, top, right, bottom
    action: str  # empty where a table only gives the boxes
    size: tuple[float, float] | None = None  # the picture's size, if the table gives it
    split: str | None = None
    group: str | None = None


def read_boxes(path: AnyPath, encoding: str, order: Sequence[str] | None = None) -> list[BoxRow]:
    """Reads a table of boxes. It identifies the columns by `order`, or else by the header, or else by AVA's order."""
    sheet = read_sheet(path, encoding, Expected(NAMES, of_numbers=True))
    if sheet is None or not len(sheet):
        raise UserError(f"{path} has no row of {FORM}.")
    places = _places(sheet, order)
    sheet = _with_boxes(sheet.plain(), places)
    if not len(sheet):
        raise UserError(f"{path} has no row of {FORM}.")
    named = {role: sheet.header[at] for role, at in places.items() if at < len(sheet.header)}
    unused = [name for name in sheet.header if name and name not in named.values()]
    reading().tables.append(TableReading(printable(str(path)), len(sheet), named, unused, []))
    boxes, sizes = _boxes_and_sizes(sheet, places)
    texts = dict.fromkeys(NAMES, [""] * len(sheet)) | {role: sheet.texts(at) for role, at in places.items()}
    rows = []
    for row, (box, size) in enumerate(zip(map(np.ndarray.tolist, boxes), map(np.ndarray.tolist, sizes))):
        where = sheet.place(row)
        split = texts["split"][row].lower()
        if "split" in places and split not in SPLITS:
            stop_unless_begun(f'{where}: the split is "{split}". Write train, val or test.')
        if texts["outside"][row].lower() in ("1", "true") and not known().as_begun:
            reading().leave_out(texts["video"][row], "its object is outside the picture", where)
            continue
        second, frame = _moment(where, places, *(texts[role][row] for role in ("second", "millisecond", "frame")))
        stated = None if math.isnan(sum(size)) else tuple(size)
        group = clean_name(texts["group"][row]).casefold() or None
        action = _action(texts["action"][row])
        rows.append(
            BoxRow(where, texts["video"][row], second, frame, tuple(box), action, stated, SPLITS.get(split), group)
        )
    return rows


def _places(sheet: Sheet, order: Sequence[str] | None) -> dict[str, int]:
    header = sheet.header
    places = places_of(header, NAMES)
    has_index = header[:1] == [""]  # pandas writes its index without a name
    in_order = {role: at for at, role in enumerate(order or AVA, int(has_index and not order))}
    in_order = {role: at for role, at in in_order.items() if at < len(sheet.columns) and role != "none"}
    if (
        order
        or all(name.isdecimal() for name in header[has_index:])
        or (known().as_begun and not set(AVA[:6]) <= places.keys())
    ):
        places = in_order
    elif header:
        _check_header(sheet, places)
    if not _is_enough(places):
        raise UserError(f"{sheet.where}: expected {FORM}. See data.box_columns.")
    return places


def _check_header(sheet: Sheet, places: dict[str, int]) -> None:
    """Raises if the header does not make clear which columns hold a box's position, time and action."""
    roles = ["none"] * len(sheet.header)
    for role, at in places.items():
        roles[at] = role if role in get_args(BoxColumn) else "none"
    unknown = [at for at, name in enumerate(sheet.header) if at not in places.values() and not HARMLESS.search(name)]
    lacks_time = not places.keys() & {"second", "millisecond", "frame"}
    names = set(map(plain_name, sheet.header))
    if not _is_enough(places) or (unknown and lacks_time):
        cause = f'Clipline does not know the column "{sheet.header[unknown[0]]}"' if unknown else "A column is missing"
        fix = "Rename the columns, or list what each holds in data.box_columns, with none for any other."
        stop_unless_begun(f"{sheet.where}: {cause}, and a table of boxes needs {FORM}. {fix}")
    elif unknown and "action" not in places:
        roles[unknown[-1]] = "action"
        question = f"is \"{sheet.header[unknown[-1]]}\" the action? If so, add 'data.box_columns=[{','.join(roles)}]'."
        stop_unless_begun(f"{sheet.where}: {question} If not, write none for it there.")
    elif {"x", "y", "confidence"} <= names and "right" not in places:  # as Roboflow writes a detector's boxes
        centred = ",".join({"left": "center_x", "top": "center_y"}.get(role, role) for role in roles)
        stop_unless_begun(
            f"{sheet.where}: detectors differ in what x and y are. For a box's centre, add 'data.box_columns="
            f"[{centred}]'. For its corner, add 'data.box_columns=[{','.join(roles)}]'."
        )


def _is_enough(places: dict[str, int]) -> bool:
    return "video" in places and any(set(form) <= places.keys() for form in BOX_FORMS)


def _with_boxes(sheet: Sheet, places: dict[str, int]) -> Sheet:
    """Leaves out the rows that have no box."""
    if not sheet.is_typed:  # the digits may be full-width characters
        columns = [[cell if cell.isascii() else cell.translate(WIDE) for cell in column] for column in sheet.columns]
        columns[places["video"]] = sheet.columns[places["video"]]
        sheet = replace(sheet, columns=columns)
    form = next(form for form in BOX_FORMS if set(form) <= places.keys())
    dropped = set()
    for row, (video, *sides) in enumerate(zip(*(sheet.texts(places[role]) for role in ("video", *form)))):
        if video.lower().rstrip(":") in ("total", "totals") and row == len(sheet) - 1:
            reading().leave_out("", "a row of totals", sheet.place(row))
        elif all(map(is_number, sides)):
            continue
        elif all(plain_name(side) in NAMES[role] for side, role in zip(sides, form)):
            pass  # a repeated header, from tables that were concatenated
        elif any(side.lower() not in NO_NUMBER for side in sides):
            line = ",".join(sheet.texts(at)[row] for at in range(len(sheet.columns)))
            raise UserError(f'{sheet.place(row)}: expected {FORM}, and found "{line[:80]}".')
        elif video:  # AVA writes such a row for a second in which nobody is seen
            reading().leave_out(video, "a second without a box", sheet.place(row))
        dropped.add(row)
    return sheet.without(dropped)


def _boxes_and_sizes(sheet: Sheet, places: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's left, top, right and bottom, and its picture's size or NaN."""

    def pair(one: str, other: str) -> np.ndarray:
        roles = {one, other} <= places.keys()
        return (
            np.c_[sheet.numbers(places[one]), sheet.numbers(places[other])]
            if roles
            else np.full((len(sheet), 2), np.nan)
        )

    corner, far, middle = pair("left", "top"), pair("right", "bottom"), pair("center_x", "center_y")
    sides, sizes = pair("width", "height"), pair("picture_width", "picture_height")
    corner = np.where(np.isnan(corner), middle - sides / 2, corner)
    far = np.where(np.isnan(far), corner + sides, far)
    slack = 1.0 if far.max() > 1.5 else 0.005  # rounding, in pixels or in shares
    if (abs(far - corner - sides) > slack).any() and (1.05 * sides >= far).all() and np.isnan(sizes).all():
        sides, sizes = sizes, sides  # if both corners are given, "width" and "height" are often the picture's
    wrong = (abs(far - corner - sides) > slack) | (abs((far + corner) / 2 - middle) > slack)
    if wrong.any():
        where = sheet.place(int(wrong.any(axis=1).argmax()))
        stop_unless_begun(f"{where}: the box's corners disagree with its size or its centre. Remove the wrong columns.")
    return np.c_[corner, far].astype(float), sizes


def _moment(
    where: str, places: dict[str, int], second: str, millis: str, frame: str
) -> tuple[float | None, int | None]:
    seconds, thousandths, frames = (parse_seconds(text, where, "," in text) for text in (second, millis, frame))
    if seconds is None and thousandths is not None:
        seconds = thousandths / 1000
    if seconds is not None and thousandths is not None and abs(seconds - thousandths / 1000) >= 1:
        stop_unless_begun(f"{where}: second {second} is not millisecond {millis}. Remove the wrong column.")
    if seconds is None and frames is None and places.keys() & {"second", "millisecond", "frame"}:
        raise UserError(f"{where}: the second is empty. Fill it in, or delete the row.")
    if frames is not None and not frames.is_integer():
        raise UserError(f'{where}: "{frame}" is not the number of a frame.')
    return seconds, None if frames is None else int(frames)


def _action(cell: str) -> str:
    """Returns the action's name, or "" if there is none. A detector's table has -1 where a box has no action."""
    name = clean_name(cell)
    if (name.lower() in NO_NUMBER - {"none"} or name in ("-1", "-1.0")) and name not in known().classes:
        return ""
    return str(int(name)) if name.isdecimal() else name


def read_actions(path: AnyPath, encoding: str) -> dict[str, str]:
    """Returns each action's name by its number, from AVA's .pbtxt or from lines of names, which count from 1."""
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
