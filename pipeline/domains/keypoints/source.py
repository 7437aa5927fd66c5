"""From rows of named points to items."""

import logging
import posixpath
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.folders import FileFinder
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.reading import known, reading, stop_unless_begun
from pipeline.catalog.sources.listing import file_finder
from pipeline.catalog.sources.marked import (
    NO_FRAME,
    OTHER_UNIT,
    OUTSIDE,
    BadMarks,
    Marked,
    Unit,
    scale_to_file,
    size_before_preparing,
    size_of,
)
from pipeline.catalog.splitting import group_of
from pipeline.domains.keypoints.coco import read_coco
from pipeline.domains.keypoints.generated import write_creatures
from pipeline.domains.keypoints.tables import MarkedFrame, crop_of, project_config, read_points
from pipeline.errors import UserError
from pipeline.images.pictures import ImageReader
from pipeline.records import Column, Entry
from pipeline.settings import Share
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import suffix_of

log = logging.getLogger(__name__)
UNMARKED = (np.nan, np.nan)
SLACK = 1.0  # the pixels by which a point may lie outside the picture


class PointLabels(Labels):
    """The classes are the names of the points. The columns are "marked_frame", and "points" of `[K, 2]` pixels."""

    unit: Unit = "pixels"
    most_bad: float = 1.0

    def adopt(self, listing: Listing, class_file: ClassFile | None) -> tuple[list[Entry], list[str]]:
        return listing[0], listing[1] or []

    def cut(self, items: list[Item]) -> list[Item]:
        bad = BadMarks(self.most_bad)
        usable = []
        for item in items:
            if points := self._good_points(item, bad):
                usable.append(item._replace(entry=item.entry._replace(values={**item.entry.values, "points": points})))
        other = "shares" if self.unit == "pixels" else "pixels"
        resized = "Were the pictures resized or cropped after they were marked?"
        bad.announce({OTHER_UNIT: f"Set data.mark_unit={other}.", OUTSIDE: resized, NO_FRAME: "Frames count from 0."})
        return usable

    def _good_points(self, item: Item, bad: BadMarks) -> dict[str, tuple[float, float]]:
        values = item.entry.values
        size = size_of(item)
        marked = {name: point for name, point in values["points"].items() if np.isfinite(point).all()}
        bad.total += len(marked)
        if not marked:
            reading().leave_out(item.entry.path, "no point is marked", values["where"])
            return {}
        are_shares = np.median(list(marked.values())) <= 1 and np.max(list(marked.values())) < 1.5
        scale = scale_to_file(item, values["size"], values["where"])
        good = {}
        for name, point in marked.items():
            pixels = np.array(point) * size if self.unit == "shares" else (np.array(point) + values["origin"]) * scale
            faults = {
                NO_FRAME: not 0 <= values["marked_frame"] < item.length,
                OTHER_UNIT: are_shares != (self.unit == "shares"),
                OUTSIDE: ((pixels < -SLACK) | (pixels > size + SLACK)).any(),
            }
            if reason := next((reason for reason, holds in faults.items() if holds), None):
                what = f"{name} at {point[0]:g}, {point[1]:g} in frame {values['marked_frame']} of {item.length:,}"
                bad.add(reason, item.entry.path, values["where"], f"{what}, of {size[0]} x {size[1]}")
            else:
                good[name] = tuple(pixels.tolist())
        return good

    def columns(self, items: Sequence[Item], classes: list[str]) -> dict[str, Column]:
        values = [item.entry.values for item in items]
        if unknown := {name for row in values for name in row["points"]} - set(classes):
            raise UserError(f'The part "{min(unknown)}" is none of the run\'s: {", ".join(classes)[:300]}.')
        return {
            "marked_frame": np.array([row["marked_frame"] for row in values], np.int64),
            "points": np.array([[row["points"].get(name, UNMARKED) for name in classes] for row in values]),
        }


class Keypoints(Marked):
    """Pictures or frames of videos with named points, from DeepLabCut's table or COCO's keypoints. Each marked frame is
    an item. Without `annotations`, it takes every `CollectedData*.csv` under `root`. Without `root`, it generates some.
    """

    labels: Labels = PointLabels()
    mark_unit: Unit = "pixels"  # the unit of the points: `pixels`, or `shares` of the width and height from 0 to 1
    # If true, x = 3 means the middle of pixel 3. If false, it means that pixel's left edge. `auto` is true for COCO's
    # JSON, and false for tables.
    pixel_indices: bool | Literal["auto"] = "auto"
    # For a table of a model's predictions: points with a lower likelihood count as unmarked. With null, any likelihood
    # below 0.6 is an error.
    least_likelihood: Share | None = None

    def own_labels(self) -> Labels:
        return PointLabels(unit=self.mark_unit, most_bad=self.max_bad_fraction)

    def generate(self, folder: Path) -> None:
        write_creatures(folder)

    def read_marks(self, root: AnyPath) -> Listing:
        paths = self.candidates(root, [".csv", ".json"])
        collected = [path for path in paths if path.name.lower().startswith("collecteddata")]
        # DeepLabCut's training leaves merged copies of these tables in training-datasets/.
        collected = [path for path in collected if "training-datasets" not in str(path)] or collected
        finder = file_finder(self.reader(), root)
        entries = []
        for table, split in self.tables(collected or (paths if self.annotations else []), "CollectedData*.csv"):
            if table.suffix.lower() in (".h5", ".hdf5", ".slp"):
                raise UserError(f"{table} cannot be read here. Name the .csv that lies beside it, or export one.")
            entries += self._entries(table, split, finder)
        entries = _without_repeats(entries)
        if len(set(map(group_of, entries))) == 1:
            log.info("All marks are of one video, so any automatic split says nothing about other videos.")
            entries = [entry._replace(recording=f"{entry.path}@{entry.values['marked_frame']}") for entry in entries]
        return entries, list(dict.fromkeys(name for entry in entries for name in entry.values["points"]))

    def _entries(self, table: AnyPath, split: str | None, finder: FileFinder) -> list[Entry]:
        is_coco = table.suffix.lower() == ".json"
        config = project_config(table, self.encoding)
        if is_coco:
            rows = read_coco(table, self.encoding)
        else:
            rows = read_points(table, self.encoding, config, self.least_likelihood)
        are_indices = is_coco if self.pixel_indices == "auto" else self.pixel_indices
        folders = _own_folders(table, finder) if is_coco else []
        original_size = cache(lambda path: size_before_preparing(finder.root / path))
        entries = []
        for row in rows:
            path, frame = _located(row, table, finder, folders)
            video = _video_of(row, path)
            origin, size = np.full(2, 0.5 if are_indices else 0.0), row.size
            if suffix_of(path) not in ImageReader.suffixes and self.mark_unit == "pixels":
                size = size or original_size(path)
                origin += _corner_of_crop(row, crop_of(config, video or ""))
            values = {"points": row.points, "marked_frame": frame, "where": row.where, "origin": origin, "size": size}
            entries.append(
                Entry(path, None, row.split or split, row.group, values=values, fault=row.fault, recording=video)
            )
        return entries


def _corner_of_crop(row: MarkedFrame, crop: tuple[float, ...] | None) -> tuple[float, float]:
    """Returns the left and top of the crop in the video's frame. DeepLabCut's points are relative to that crop."""
    if crop is None or known().as_begun:
        return 0, 0
    left, right, top, bottom = crop
    if (left or top) and any(x > right - left + SLACK or y > bottom - top + SLACK for x, y in row.points.values()):
        raise UserError(
            f"{row.where} has a point outside the crop in config.yaml, of {right - left:g} x {bottom - top:g}. "
            "If whole frames were marked, remove the crop there. Or put the marked pictures back."
        )
    return left, top


def _without_repeats(entries: list[Entry]) -> list[Entry]:
    """Keeps the last row of each frame. Raises if an earlier row has points and disagrees with it."""
    latest = {(entry.path, entry.values["marked_frame"]): entry for entry in entries}
    for entry in entries:
        other = latest[entry.path, entry.values["marked_frame"]]
        if other is entry:
            continue
        points, others = (
            {name: point for name, point in row.values["points"].items() if np.isfinite(point).all()}
            for row in (entry, other)
        )
        if points and (points != others or entry.split != other.split):
            stop_unless_begun(
                f"{entry.values['where']} and {other.values['where']} mark the same frame of {entry.path}, and a frame "
                "may have one row. Remove one, or name one table in data.annotations."
            )
        reading().leave_out(entry.path, "a later row has the same frame", entry.values["where"])
    return list(latest.values())


def _own_folders(table: AnyPath, finder: FileFinder) -> list[str]:
    """Returns the folders of this table's pictures, because pictures of different splits may have the same names.

    The pictures of keypoints_Train.json lie beside it, or in Train/.
    """
    beside = posixpath.relpath(str(table.parent), str(finder.root))
    folders = {posixpath.dirname(path) for path in finder.paths} - {""}
    named = [
        folder
        for folder in folders
        if f"_{table.stem}".casefold().endswith(f"_{posixpath.basename(folder)}".casefold())
    ]
    return sorted({*named, *({beside} & folders)})


def _video_of(row: MarkedFrame, path: str) -> str | None:
    """Returns the name of the video that a picture came from: the NAME in labeled-data/NAME/, or else COCO's video."""
    for place in (row.path.replace("\\", "/"), path):
        if match := re.search(r"(?i)(?:^|/)labeled-data/([^/]+?)(?:_cropped)?/[^/]+$", place):
            return match[1]
    return row.video


def _located(row: MarkedFrame, table: AnyPath, finder: FileFinder, folders: list[str]) -> tuple[str, int]:
    """Returns the file and the frame that a row refers to.

    If DeepLabCut's labeled-data/walk/img0123.png is missing, it stands for frame 123 of the video called walk.
    """
    typed = row.path.replace("\\", "/") or re.split("DLC|DeepCut", table.stem)[0]
    typed = next((f"{folder}/{typed}" for folder in folders if finder.has(f"{folder}/{typed}")), typed)
    parts = typed.split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts))]  # a table may come from another machine
    names = [finder.find(finder.relative(name, row.where)) for name in endings if finder.has(name)]
    # Every video's folder has pictures of the same names, so one in another folder is not this row's.
    names = [
        name
        for name in names
        if len(parts) == 1 or "/" not in name or name.split("/")[-2].casefold() == parts[-2].casefold()
    ]
    number = re.search(r"(\d+)\.\w+$", typed)
    if not names and number and len(parts) > 1 and finder.has(parts[-2]):
        video = finder.find(parts[-2])
        if suffix_of(video) not in ImageReader.suffixes:
            return video, int(number[1])
    path = names[0] if names else finder.relative(posixpath.join(*parts[-3:]), row.where)
    if suffix_of(path) in ImageReader.suffixes:
        return path, 0
    if row.frame is None and names:
        raise UserError(
            f"{row.where}: {path} is a video, so the row needs a frame's number, in a column after the path."
        )
    return path, row.frame or 0
