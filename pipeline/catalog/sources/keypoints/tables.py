"""DeepLabCut's table and COCO's keypoints, as rows of named points."""

import json
import math
from itertools import pairwise
from typing import NamedTuple

from pipeline.catalog.tables.base import Record, plain_name
from pipeline.catalog.tables.cells import parse_numbers
from pipeline.catalog.tables.csv import read_records
from pipeline.catalog.tables.files import read_text
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

FRAME_KEYS = ("frame", "frame_id", "frame_index")


class MarkedFrame(NamedTuple):
    where: str
    path: str  # as typed. It is empty where rows are only numbered, as the frames of one video.
    frame: int | None
    points: dict[str, tuple[float, float]]  # NaN where unmarked
    fault: str | None = None
    video: str | None = None  # that the picture was taken from, if the table says


def read_deeplabcut(path: AnyPath, encoding: str) -> list[MarkedFrame]:
    """The header has a row of body parts, perhaps one of individuals above it, and then one of x and y."""
    records = [
        record
        for record in read_records(path, path.read_bytes(), encoding)
        if any(record.cells) and not record.commented
    ]
    at = next((at for at, record in enumerate(records) if ("x", "y") in pairwise(map(str.lower, record.cells))), 0)
    if not at:
        raise UserError(f"{path} is not DeepLabCut's table, which has a row of body parts above one of x and y.")
    coords = [cell.lower() for cell in records[at].cells]
    columns = [column for column, pair in enumerate(pairwise(coords)) if pair == ("x", "y")]
    if coords.count("x") != len(columns) or coords.count("y") != len(columns) or not columns[0]:
        raise UserError(f"{records[at].where}: the path must come first, and then each part's x, followed by its y.")
    names = _filled(records[at - 1], columns)
    individuals = next((each for each in records[: at - 1] if plain_name(each.cells[0]).startswith("individual")), None)
    if individuals and len(set(owners := _filled(individuals, columns))) > 1:
        names = [f"{owner}/{name}" for owner, name in zip(owners, names)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f'{records[at - 1].where}: two parts are called "{twice}". Rename one.')
    rows = [record._replace(cells=record.cells + [""] * len(coords)) for record in records[at + 1 :]]
    cells = [(row.where, row.cells[column + axis]) for row in rows for column in columns for axis in (0, 1)]
    numbers = iter(parse_numbers(cells))
    return [
        MarkedFrame(
            row.where, *_place(row.cells[: columns[0]]), {name: (next(numbers), next(numbers)) for name in names}
        )
        for row in rows
    ]


def _filled(record: Record, columns: list[int]) -> list[str]:
    """A spreadsheet leaves a merged cell's text in its first column only."""
    return [next(filter(None, reversed(record.cells[: column + 1])), "") for column in columns]


def _place(cells: list[str]) -> tuple[str, int | None]:
    """The path is in one column or in several. A frame's number may follow it."""
    cells = list(filter(None, cells))
    if cells and cells[-1].removesuffix(".0").isdecimal():
        return "/".join(cells[:-1]), int(cells[-1].removesuffix(".0"))
    return "/".join(cells), None


def read_coco(path: AnyPath, encoding: str) -> list[MarkedFrame]:
    """An image whose file is a video, or that has a `video_id`, names its frame."""
    try:
        coco = json.loads(read_text(path, encoding))
        names = {category["id"]: category.get("keypoints", []) for category in coco["categories"]}
        videos = {video["id"]: video.get("file_name") or video.get("name") for video in coco.get("videos", [])}
        marked: dict[object, list[dict[str, tuple[float, float]]]] = {}
        for each in coco["annotations"]:
            triples = zip(*(each.get("keypoints", [])[start::3] for start in range(3)))
            points = [(float(x), float(y)) if seen else (math.nan, math.nan) for x, y, seen in triples]
            if any(not math.isnan(x) for x, _ in points):
                marked.setdefault(each["image_id"], []).append(
                    dict(zip(names[each["category_id"]], points, strict=True))
                )
        rows = []
        for image in coco["images"]:
            frame = next((int(image[key]) for key in FRAME_KEYS if key in image), None)
            file = image.get("file_name") or videos[image["video_id"]]
            video = None if image.get("video_id") is None else f"the video ({image['video_id']})"
            first, *others = marked.get(image["id"], [{}])
            fault = f"{len(others) + 1} individuals are marked in it, and there may be one" if others else None
            rows.append(MarkedFrame(f"{path}, image {image['id']}", file, frame, first, fault, video))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} is not COCO's JSON of keypoints, with images, annotations, and categories that name each point "
            f"({type(error).__name__}: {str(error)[:80]})."
        ) from None
    return rows
