"""From rows of boxes to items, one for each marked second."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.items import Item
from pipeline.catalog.kept import Lists, Texts
from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.reading import reading, stop_unless_begun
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
from pipeline.common.clock import end_time, frame_times, frames_shown
from pipeline.domains.boxes.generated import write_shapes
from pipeline.domains.boxes.tables import BoxColumn, BoxRow, read_actions, read_boxes
from pipeline.errors import UserError
from pipeline.records import Column, Entry
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import find_files

log = logging.getLogger(__name__)
SLACK = 0.05  # the share of the picture by which a box may reach past it
NO_AREA = "of no area, since they do not go left, top, right, bottom"
UNLISTED = "its action is not in the list"
AVA_BEGINS = 900  # seconds: AVA marks minutes 15 to 30 of each film


class BoxLabels(Labels):
    """The columns are "video" and "second" as the table has them, "marked_frame", "box_count" and "boxes". Each box is
    a list of its left, top, right and bottom in pixels, and then the numbers of its classes.
    """

    unit: Unit = "shares"
    time_offset: float = 0
    frames_from: int = 0
    most_bad: float = 1.0

    def adopt(self, listing: Listing, class_file: ClassFile | None) -> tuple[list[Entry], list[str]]:
        return listing[0], listing[1] or []

    def cut(self, items: list[Item]) -> list[Item]:
        bad = BadMarks(self.most_bad)
        usable = [checked for item in items if (checked := self._checked(item, bad))]
        first = min((item.entry.values["second"] or 0 for item in items), default=0)
        begins = AVA_BEGINS if first >= AVA_BEGINS else 0 if self.time_offset else "SECONDS"
        fixes = {
            NO_FRAME: f"The files are taken to begin at the table's second {self.time_offset:g}. If they begin at "
            f"another, as files do that were cut from longer ones, add data.time_offset={begins}.",
            OTHER_UNIT: f"Set data.mark_unit={'pixels' if self.unit == 'shares' else 'shares'}.",
        }
        bad.announce(fixes)
        return usable

    def _checked(self, item: Item, bad: BadMarks) -> Item | None:
        index = item.stored.index
        second, frame = self._moment(item)
        size = np.tile(size_of(item), 2)
        boxes = []
        for given, rows in item.entry.values["boxes"].items():
            marked_on = rows[0].size or item.entry.values["original_size"]
            scale = np.tile(scale_to_file(item, marked_on, rows[0].where), 2)
            shares = np.array(given) if self.unit == "shares" else np.array(given) * scale / size
            faults = {
                NO_FRAME: not 0 <= frame < index.length,
                OTHER_UNIT: (max(given) < 1.5) != (self.unit == "shares"),
                OUTSIDE: (abs(shares - 0.5) > 0.5 + SLACK).any(),
                NO_AREA: (shares[2:].clip(0, 1) <= shares[:2].clip(0, 1)).any(),
            }
            bad.total += 1
            if reason := next((reason for reason, holds in faults.items() if holds), None):
                length = f" of {end_time(index):.4g}" if index.rate else ""
                what = f"{', '.join(f'{side:g}' for side in given)} at second {second:g}{length}"
                bad.add(reason, item.entry.path, rows[0].where, what)
            else:
                boxes.append(((shares.clip(0, 1) * size).tolist(), {row.action for row in rows} - {""}))
        values = {**item.entry.values, "second": second, "marked_frame": frame, "boxes": boxes}
        return item._replace(entry=item.entry._replace(values=values)) if boxes else None

    def _moment(self, item: Item) -> tuple[float, int]:
        """Returns the item's second, on the table's clock, and its frame. If the table gives both, they must agree."""
        index, values = item.stored.index, item.entry.values
        second, number = values["second"], values["frame"]
        where = next(iter(values["boxes"].values()))[0].where
        if not index.rate:
            return second or 0.0, 0
        if second is None and number is None:
            raise UserError(f"{where}: {item.entry.path} is a video, so the table needs a column second or frame.")
        if second is None:
            frame = number - self.frames_from
            shown = frame_times(index, np.array([frame]))[0] if 0 <= frame < index.length else frame / index.rate
            return float(shown) + self.time_offset, frame
        frame = int(frames_shown(index, np.array([second - self.time_offset]))[0])
        if (
            number is not None
            and 0 <= frame < index.length
            and abs(number - self.time_offset * index.rate - frame) > 1.5
        ):
            stop_unless_begun(
                f"{where} has frame {number} and second {second:g}, at which {item.entry.path} shows frame {frame}. "
                "Remove the wrong column, or call it none in data.box_columns."
            )
        return second, frame

    def columns(self, items: Sequence[Item], classes: list[str]) -> dict[str, Column]:
        """Returns the catalog's columns. An action matches a class's whole name, or its leading number."""
        numbers = {front: at for at, name in enumerate(classes) if (front := name.partition(" ")[0]).isdecimal()}
        numbers |= {name: at for at, name in enumerate(classes)}
        values = [item.entry.values for item in items]
        if unknown := {name for row in values for _, actions in row["boxes"] for name in actions} - numbers.keys():
            log.warning(f"The run has no action {', '.join(sorted(unknown))[:200]}, so those are not scored.")
        boxes = [
            [[*box, *sorted(numbers[name] for name in actions - unknown)] for box, actions in row["boxes"]]
            for row in values
        ]
        return {
            "video": Texts([row["video"] for row in values]),
            "second": np.array([row["second"] for row in values], np.float64),
            "marked_frame": np.array([row["marked_frame"] for row in values], np.int64),
            "box_count": np.array(list(map(len, boxes)), np.int64),
            "boxes": Lists(boxes),
        }


class Boxes(Marked):
    """Videos with a table in AVA's form. Its columns are video, second, left, top, right, bottom and action, with a row
    for each action of a box. Each marked second is an item. A file beside the table with `action_list` in its name
    gives the actions' names. If you give such a file as `classes`, actions that it does not list are left out. Without
    `root`, it generates sample videos.
    """

    reads_beside = "action_list"

    labels: Labels = BoxLabels()
    mark_unit: Unit = "shares"  # the unit of the boxes: `shares` of the width and height from 0 to 1, or `pixels`
    time_offset: float = 0  # the table's second at which the files begin: 900 for AVA cut to minutes 15 to 30
    # The meaning of each of the table's columns, in order, as in
    # `'data.box_columns=[video,frame,none,left,top,width,height]'`. Null uses the header's names, or AVA's order if
    # there is no header.
    box_columns: list[BoxColumn] | None = None

    def own_labels(self) -> Labels:
        clock = {"time_offset": self.time_offset, "frames_from": self.frames_from or 0}
        return BoxLabels.model_validate({"unit": self.mark_unit, "most_bad": self.max_bad_fraction, **clock})

    def generate(self, folder: Path) -> None:
        write_shapes(folder)

    def read_marks(self, root: AnyPath) -> Listing:
        paths = self.candidates(root, [".csv", ".tsv", ".parquet"])
        paths = [path for path in paths if len(paths) == 1 or "timestamps" not in path.name]  # AVA's lists of seconds
        tables = self.tables(paths, "table of boxes")
        if len(tables) > 1 and tables[0][1] is None:
            raise UserError(f"{self.annotations or root} has several tables. Name one, or call them train and val.")
        names = self._action_names(tables[0][0])
        finder = file_finder(self.reader(), root)
        entries: dict[tuple[object, ...], Entry] = {}
        original_size = cache(lambda path: size_before_preparing(root / path) if self.mark_unit == "pixels" else None)
        used = set()
        for table, split in tables:
            for row in read_boxes(table, self.encoding, self.box_columns):
                row = _with_listed_action(row, names, only_listed=self.classes is not None)
                used.add(row.action)
                key = (row.video, row.frame if row.second is None else row.second, row.split or split)
                if key not in entries:
                    path = finder.find(finder.relative(row.video, row.where))
                    values: dict[str, Any] = {"video": row.video, "second": row.second, "frame": row.frame, "boxes": {}}
                    values |= {"original_size": original_size(path)}
                    entries[key] = Entry(path, split=row.split or split, group=row.group, values=values)
                entries[key].values["boxes"].setdefault(row.box, []).append(row)
        numbers = {entry.values["frame"] for entry in entries.values() if entry.values["second"] is None}
        if self.frames_from is None and 1 in numbers and 0 not in numbers:
            raise UserError(
                f"The frames of {tables[0][0]} begin at 1. If that is a video's first frame, add data.frames_from=1. "
                "If the second, add data.frames_from=0."
            )
        if unlisted := sum(omitted.reason == UNLISTED for omitted in reading().left_out):
            log.warning(f"{unlisted:,} rows have an action that is not in data.classes, so only their boxes are used.")
        actions = sorted({*names, *used} - {""}, key=lambda name: (len(name) * name.isdecimal(), name))
        return list(entries.values()), [
            f"{action} {names[action]}" if action in names else action for action in actions
        ]

    def _action_names(self, table: AnyPath) -> dict[str, str]:
        lists = find_files(table.parent, [".txt", ".pbtxt"])
        beside = [name for name in lists if "action_list" in name.lower() and "/" not in name]
        if not self.classes and len(beside) > 1:
            raise UserError(f"{' and '.join(beside[:2])} both list actions. Choose one with data.classes=FILE.")
        path = self.classes or (table.parent / beside[0] if beside else None)
        return read_actions(path, self.encoding) if path else {}


def _with_listed_action(row: BoxRow, names: dict[str, str], *, only_listed: bool) -> BoxRow:
    """Replaces an action's name by its number. With `only_listed`, it also clears an action that the list lacks.

    AVA needs that, because it is scored on a list of 60 of its 80 actions.
    """
    if not names or not row.action or row.action in names:
        return row
    if number := next((number for number, name in names.items() if name.casefold() == row.action.casefold()), None):
        return row._replace(action=number)
    if not only_listed:
        return row
    reading().leave_out(row.video, UNLISTED, row.where)
    return row._replace(action="")
