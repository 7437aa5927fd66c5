"""Marks in pixels belong to a picture of some size. That may not be the size of the file that we read."""

from pathlib import Path

import numpy as np

from pipeline.catalog.items import Item
from pipeline.catalog.reading import known, stop_unless_begun
from pipeline.common.files import printable
from pipeline.storage.base import AnyPath
from pipeline.video.prepare import notes_on_copies

Size = tuple[float, float]  # a width and a height


def size_of(item: Item) -> np.ndarray:
    details = item.stored.index.details
    return np.array([details["width"], details["height"]])


def size_before_preparing(file: AnyPath) -> Size | None:
    """The size of the original, if `clipline prepare` made this file."""
    note = notes_on_copies(file.parent, [file.name]).get(file.name) if isinstance(file, Path) else None
    if note and "size" not in note:
        stop_unless_begun(
            f"{printable(str(file))} is a prepared copy, and the marks count the pixels of its original. Run the same "
            "clipline prepare again, which only notes the sizes, or use the originals."
        )
    return note.get("size") if note else None


def scale_to_file(item: Item, marked_on: Size | None, where: str) -> np.ndarray:
    """Returns the factors for x and y. A file that was only resized takes its marks along, and any other stops."""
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
