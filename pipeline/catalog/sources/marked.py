"""The base of datasets in which an item is one marked frame of a file, with marks in that frame's pixels."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import PositiveInt

from pipeline.catalog.items import Item
from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.reading import known, reading, stop_unless_begun
from pipeline.catalog.sources.keys import refuse_table_keys
from pipeline.catalog.sources.pictures import Pictures
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables.files import annotation_files
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.images.pictures import ImageReader
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.prepare import notes_on_copies
from pipeline.video.reader import RgbReader, VideoReader


class PictureOrVideo(ImageReader):
    suffixes = (*ImageReader.suffixes, *VideoReader.suffixes)

    def _reader(self, is_picture: bool) -> RgbReader:
        if is_picture:
            return ImageReader(short_side=self.short_side, bit_depth=self.bit_depth)
        return VideoReader(short_side=self.short_side)

    def index(self, path: AnyPath) -> FileIndex:
        return self._reader(path.suffix.lower() in ImageReader.suffixes).index(path)

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        return self._reader(not index.rate).read(path, index, frames)

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        return self._reader(not index.rate).facts(index)

    def index_key(self) -> str:
        return f"{ImageReader().index_key()} or {VideoReader().index_key()}"

    def cache_key(self) -> str:
        return f"{self._reader(True).cache_key()} or {self._reader(False).cache_key()}"


Unit = Literal["pixels", "shares"]  # what a mark's coordinates count: pixels, or shares of the frame
Tables = list[tuple[AnyPath, str | None]]  # each with its split


class Marked(Pictures):
    """The base of a source whose items are marked frames. A subclass defines `own_labels` and `read_marks`."""

    # Larger frames are scaled down to this shorter side, in pixels, as they are decoded. Marks follow.
    short_side: PositiveInt | None = None

    def own_labels(self) -> Labels:
        raise NotImplementedError

    def read_marks(self, root: AnyPath) -> Listing:
        raise NotImplementedError

    def reader(self) -> Reader:
        return PictureOrVideo(short_side=self.short_side, bit_depth=self.bit_depth or 16)

    def read_as(self, labels: Labels, keep: Sequence[str] = (), readers: Mapping[str, Reader] = {}) -> Self:
        """Uses the marks as the labels, whatever the task asks for."""
        return super().read_as(self.own_labels(), keep, readers)

    def listing(self, root: AnyPath) -> Listing:
        refuse_table_keys(self, "Leave the key out.")
        return self.read_marks(root)

    def passed_over(self, root: AnyPath) -> list[str]:
        return []

    def class_file(self) -> None:
        return None

    def tables(self, paths: Sequence[AnyPath], wanted: str) -> Tables:
        """Pairs each table with the split in its name or folder, if there are several tables and all name a split."""
        if not paths:
            raise UserError(f"There is no {wanted} in {self.annotations or self.root}. Name it with data.annotations.")
        splits = [split_in_name(path.stem) or SPLITS.get(path.parent.name.lower()) for path in paths]
        return list(zip(paths, splits if len(paths) > 1 and all(splits) else [None] * len(paths)))

    def candidates(self, root: AnyPath, suffixes: Sequence[str]) -> list[AnyPath]:
        return annotation_files(self.annotations or root, suffixes)


WidthAndHeight = tuple[float, float]  # a width and a height


def size_of(item: Item) -> np.ndarray:
    """Returns the width and the height of an item's upright frames."""
    details = item.stored.index.details
    return np.array([details["width"], details["height"]])


def size_before_preparing(file: AnyPath) -> WidthAndHeight | None:
    """Returns the size of the original, if `clipline prepare` made this file."""
    note = notes_on_copies(file.parent, [file.name]).get(file.name) if isinstance(file, Path) else None
    if note and "size" not in note:
        stop_unless_begun(
            f"{printable(str(file))} is a prepared copy, and the marks count the pixels of its original. Run the same "
            "clipline prepare again, which only notes the sizes, or use the originals."
        )
    return note.get("size") if note else None


def scale_to_file(item: Item, marked_on: WidthAndHeight | None, where: str) -> np.ndarray:
    """Returns the factors for x and y that scale marks to the file. It stops if the file was not simply resized."""
    size = size_of(item)
    if marked_on is None or known().as_begun:
        return np.ones(2)
    scale = size / marked_on
    if abs(marked_on[0] * scale[1] - size[0]) > 2 and abs(marked_on[1] * scale[0] - size[1]) > 2:
        sizes = f"says {marked_on[0]:g} x {marked_on[1]:g}, and the upright picture is {size[0]} x {size[1]}"
        cause = "Was it cropped after it was marked? Use the pictures that were marked, or correct the size."
        if tuple(size) == tuple(marked_on[::-1]):
            cause = (
                "The file says that it is turned, and tools differ in which way they mark it. If the marks are on the "
                "upright picture, swap the width and the height. If not, remove the file's orientation tag."
            )
        stop_unless_begun(printable(f"{where} {sizes} ({item.entry.path}). {cause}"))
    return scale


log = logging.getLogger(__name__)
OUTSIDE = "outside the picture"  # a reason to leave a mark out
NO_FRAME = "for a frame that does not exist"  # a reason to leave a mark out
OTHER_UNIT = "in another unit than data.mark_unit"  # a reason to leave a mark out
NAMED = 3


class BadMarks:
    """Counts the marks that cannot be used. It stops the run if there are too many."""

    def __init__(self, most: float) -> None:
        self.most = most  # the share that may be bad
        self.total = 0  # of all marks, good or bad
        self.found: dict[str, list[str]] = defaultdict(list)  # the marks of each reason

    def add(self, reason: str, path: str, where: str, what: str) -> None:
        self.found[reason].append(f"{where} ({what})")
        reading().leave_out(path, f"{what}: {reason}", where)

    def announce(self, fixes: dict[str, str]) -> None:
        """Warns of the bad marks, or raises if they are too many. If most have one fault, the table is misread."""
        for reason, marks in self.found.items():
            text = f"{len(marks):,} of {self.total:,} marks are {reason}, such as {'; '.join(marks[:NAMED])}."
            if len(marks) > self.total / 2:
                raise UserError(printable(f"{text} {fixes.get(reason, '')}".strip()))
            if len(marks) > self.most * self.total + 1e-9:
                limit = f"To go on without them, raise data.max_bad_fraction (now {self.most:g})."
                stop_unless_begun(printable(" ".join(filter(None, [text, fixes.get(reason), limit]))))
            log.warning(printable(f"{text} They are left out, and a run's excluded.jsonl names them all."))
