"""Tables of named points: DeepLabCut's, with its config.yaml, and flat ones with columns such as nose_x."""

import re
from typing import Any, NamedTuple

import numpy as np
import yaml

from pipeline.catalog.reading import known, reading, stop_unless_begun
from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.streams.clocks import FRAME_NAMES
from pipeline.catalog.tables.columns import GUESSES
from pipeline.catalog.tables.files import read_text
from pipeline.catalog.tables.formats import read_sheet
from pipeline.catalog.tables.header import Expected, places_of, plain_name
from pipeline.catalog.tables.sheet import Sheet
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

AXES = {"x": "x", "y": "y", **dict.fromkeys(["likelihood", "score", "confidence", "conf"], "likelihood")}
AXES |= dict.fromkeys(["visibility", "visible", "vis", "v"], "visibility")
FLAT_NAME = re.compile(rf"(?i)(.+?)[\s_.-]+({'|'.join(AXES)})|([xy])[\s_.-]+(.+)")
PLACE = {"path": [*GUESSES["path"], "image", "imagepath"], "frame": FRAME_NAMES}
ABOUT = {"split": GUESSES["split"], "group": GUESSES["group"]}
ABOUT |= {side: [side, f"image{side}", f"img{side}"] for side in ("width", "height")}
UNSURE = 0.6  # DeepLabCut's own default for a likelihood that is too low to draw
Parts = dict[str, dict[str, int]]  # each part's columns, by what they hold


class MarkedFrame(NamedTuple):
    where: str
    path: str  # as typed. It is empty where rows are only numbered, as the frames of one video.
    frame: int | None
    points: dict[str, tuple[float, float]]  # NaN where unmarked
    fault: str | None = None
    video: str | None = None  # the video that the picture came from, if the table gives it
    size: tuple[float, float] | None = None  # the picture's size, if the table gives it
    split: str | None = None
    group: str | None = None


def read_points(path: AnyPath, encoding: str, config: dict[str, Any], least: float | None) -> list[MarkedFrame]:
    """Reads a table of points. A point whose likelihood is below `least` is unmarked."""
    sheet = read_sheet(
        path, encoding, Expected({"x": ["x", *PLACE["path"], *FRAME_NAMES], "y": ["y"]}, of_numbers=True)
    )
    is_deeplabcut = sheet is not None and "x" in map(str.lower, sheet.header) and any(map(any, sheet.above))
    parts = {} if sheet is None else _stacked_parts(sheet, config) if is_deeplabcut else _flat_parts(sheet)
    if sheet is None or not parts:
        raise UserError(
            f"{path} is not DeepLabCut's table, which has a row of body parts above one of x and y. Nor has it "
            "columns such as nose_x and nose_y."
        )
    if lacking := next((name for name, axes in parts.items() if not {"x", "y"} <= axes.keys()), None):
        raise UserError(f'{sheet.where}: the part "{lacking}" needs both an x and a y.')
    sheet = sheet.plain()
    sheet.require_even_rows()
    taken = {at for axes in parts.values() for at in axes.values()}
    others = [at for at in range(len(sheet.header)) if at not in taken]
    places = (
        ([at for at in others if at < min(taken)] or others)
        if is_deeplabcut
        else list(places_of(sheet.header, PLACE).values())
    )
    if not places:
        raise UserError(f"{sheet.where}: the table needs a column with each picture's path, or each frame's number.")
    points = np.stack([_coordinates(sheet, name, axes, least) for name, axes in parts.items()], axis=1)
    about = {} if is_deeplabcut else places_of(sheet.header, ABOUT)
    sizes = [sheet.numbers(about[side]).tolist() for side in ("width", "height") if side in about]
    splits, groups = (sheet.texts(about[role]) if role in about else [""] * len(sheet) for role in ("split", "group"))
    rows = []
    for row, cells in enumerate(zip(*map(sheet.texts, places))):
        if any(cells) or not np.isnan(points[row]).all():
            named = dict(zip(parts, map(tuple, points[row].tolist())))
            if "split" in about and splits[row].lower() not in SPLITS:
                raise UserError(f'{sheet.place(row)}: the split is "{splits[row]}". Write train, val or test.')
            size = (sizes[0][row], sizes[1][row]) if len(sizes) == 2 and sizes[0][row] * sizes[1][row] > 0 else None
            marked = MarkedFrame(sheet.place(row), *_place(cells), named, size=size)
            rows.append(marked._replace(split=SPLITS.get(splits[row].lower()), group=groups[row].casefold() or None))
    return rows


def _stacked_parts(sheet: Sheet, config: dict[str, Any]) -> Parts:
    """Finds each part's columns in DeepLabCut's header, whose rows are any individuals, the body parts, and x and y."""
    above = [cells for cells in sheet.above if any(cells)]
    columns = [at for at, name in enumerate(sheet.header) if name.lower() in AXES]
    names = _filled(above[-1], columns)
    individuals = next((cells for cells in above[:-1] if plain_name(cells[0]).startswith("individual")), None)
    if individuals and len(set(owners := _filled(individuals, columns))) > 1:
        if config.get("identity") is False and len(set(owners) - {"single"}) > 1:
            stop_unless_begun(
                f'{sheet.where} has several individuals, and config.yaml says "identity: false". So "{owners[0]}" may '
                'be another animal in each frame. If each name is always the same animal, write "identity: true" '
                "there. If not, crop the pictures to one animal each."
            )
        names = [f"{owner}/{name}" for owner, name in zip(owners, names)]
    return _parts(sheet, [(name, sheet.header[at], at) for name, at in zip(names, columns)])


def _flat_parts(sheet: Sheet) -> Parts:
    matches = {at: match for at, name in enumerate(sheet.header) if (match := FLAT_NAME.fullmatch(name))}
    parts = _parts(sheet, [(match[1] or match[4], match[2] or match[3], at) for at, match in matches.items()])
    # Drops names such as instance.score.
    return {name: axes for name, axes in parts.items() if axes.keys() & {"x", "y"}}


def _parts(sheet: Sheet, columns: list[tuple[str, str, int]]) -> Parts:
    parts: Parts = {}
    for name, axis, at in columns:
        if parts.setdefault(name, {}).setdefault(AXES[axis.lower()], at) != at:
            raise UserError(f'{sheet.where}: two parts are called "{name}". Rename one.')
    return parts


def _coordinates(sheet: Sheet, name: str, axes: dict[str, int], least: float | None) -> np.ndarray:
    points = np.c_[sheet.numbers(axes["x"]), sheet.numbers(axes["y"])].astype(float)
    if not known().as_begun:
        points[(points == -1).all(axis=1)] = np.nan  # many programs write -1, -1 for an unmarked point
    if "visibility" in axes:
        points[~(sheet.numbers(axes["visibility"]) > 0)] = np.nan
    if "likelihood" in axes:
        likelihoods = sheet.numbers(axes["likelihood"])
        if least is None and (likelihoods < UNSURE).any():
            stop_unless_begun(
                f'{sheet.where} has guesses, and that of "{name}" has a likelihood of {np.nanmin(likelihoods):g}. '
                f"To take unsure points as unmarked, add data.least_likelihood={UNSURE}. To take all, set it to 0."
            )
        points[likelihoods < (least or 0)] = np.nan
    return points


def _filled(cells: list[str], columns: list[int]) -> list[str]:
    """Returns the text above each column. A spreadsheet keeps a merged cell's text in its first column only."""
    return [next(filter(None, reversed(cells[: column + 1])), "") for column in columns]


def _place(row: tuple[str, ...]) -> tuple[str, int | None]:
    """Returns a row's path and any frame number. The path may span several columns, and the number follows it."""
    cells = list(filter(None, row))
    if cells and cells[-1].removesuffix(".0").isdecimal():
        return "/".join(cells[:-1]), int(cells[-1].removesuffix(".0"))
    return "/".join(cells), None


def project_config(table: AnyPath, encoding: str) -> dict[str, Any]:
    """Returns the config.yaml of the DeepLabCut project that has this table as labeled-data/NAME/TABLE, or {}."""
    if table.parent.parent.name.lower() != "labeled-data":
        return {}
    path = table.parent.parent.parent / "config.yaml"
    reading().opened.add(path)
    try:
        config = yaml.safe_load(read_text(path, encoding)) if path.is_file() else {}
    except (yaml.YAMLError, RecursionError):
        config = None
    if not isinstance(config, dict):
        stop_unless_begun(f"{path} is not YAML, and it says how the project's frames were cropped. Mend it.")
    return config if isinstance(config, dict) else {}


def crop_of(config: dict[str, Any], name: str) -> tuple[float, ...] | None:
    """Returns the left, right, top and bottom of the part of this video that DeepLabCut's pictures show."""
    videos = config.get("video_sets")
    for path, keys in videos.items() if isinstance(videos, dict) else ():
        if re.split(r"[/\\]", str(path))[-1].rpartition(".")[0] == name and isinstance(keys, dict):
            numbers = tuple(map(float, re.findall(r"\d+\.?\d*", str(keys.get("crop")))))
            return numbers if len(numbers) == 4 else None
    return None
