"""PNG files whose pixels are class numbers: one for a picture, or a folder of them for the frames of a video."""

import io
import logging
import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.common.transient import transient_errors
from pipeline.errors import BadFile, Diagnostic
from pipeline.images.frames import FrameReader
from pipeline.images.pictures import ImageReader
from pipeline.records import FileIndex, Frames, Reader, StreamFile, StreamRules
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import suffix_of

# The kinds of mask that `_mask_kind` tells apart. SOFT is one white object on black, with shades at its edge.
CLASSES, BINARY, SOFT, NO_CLASSES = "classes", "binary", "soft", "no classes"


class MaskReader(Reader):
    suffixes = (".png",)
    same_layout = False
    reads_stores = True

    folders: tuple[str, str]  # the name of the pictures' folder, and that of the masks'
    white_class: int | None = None  # what 255 becomes
    as_stored: bool = False  # whether the numbers are classes, however they look

    def stream_rules(self) -> StreamRules:
        return MaskRules(self)

    def _pictures(self, path: AnyPath | str) -> ImageReader:
        return ImageReader() if suffix_of(str(path)) in ImageReader.suffixes else FrameReader(pattern="*.png")

    def stamp(self, path: AnyPath | str) -> str:
        return self._pictures(path).stamp(path)

    def untouched(self, path: AnyPath, stamp: str) -> bool:
        return self._pictures(path).untouched(path, stamp)

    def fingerprint(self, path: AnyPath) -> str:
        return self._pictures(path).fingerprint(path)

    def index(self, path: AnyPath) -> FileIndex:
        index = self._pictures(path).index(path)._replace(rate=0)  # masks go with the frames one for one
        files = [
            self._pictures(path).picture_file(path, index, frame) for frame in (0, index.length // 2, index.length - 1)
        ]
        looks = {_mask_kind(*_numbers(file, self.layout(index).shape)) for file in dict.fromkeys(files)}
        look = next((look for look in (NO_CLASSES, SOFT, CLASSES, BINARY) if look in looks), CLASSES)
        return index._replace(details=index.details | {"look": look})

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.uint8, (index.details["height"], index.details["width"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        files = [self._pictures(path).picture_file(path, index, frame) for frame in frames.tolist()]
        masks = [_numbers(file, self.layout(index).shape)[0] for file in files]
        white = self.white_class
        if index.details.get("look") == SOFT and not self.as_stored:
            masks = [np.where(mask > 127, np.uint8(1 if white is None else white), np.uint8(0)) for mask in masks]
        elif white is not None:
            masks = [np.where(mask == 255, np.uint8(white), mask) for mask in masks]
        return Frames(masks, frames)


@dataclass
class MaskRules(StreamRules):
    reader: MaskReader
    needs_every_frame = True

    def default_path(self, root: AnyPath, path: str) -> str:
        """Returns the item's path with the masks' folder in place of the pictures'. It may lie above the root."""
        stem = posixpath.splitext(path)[0]
        path = f"{stem}.png" if suffix_of(path) in ImageReader.suffixes else stem if suffix_of(path) else path
        above = f"{root}/" if isinstance(root, Path) else "/"
        before, separator, after = f"{above}{path}".rpartition(f"/{self.reader.folders[0]}/")
        return os.path.relpath(f"{before}/{self.reader.folders[1]}/{after}", above) if separator else ""

    def diagnose(self, name: str, files: Sequence[StreamFile]) -> list[Diagnostic]:
        examples = {file.index.details["look"]: file.path for file in reversed(files)}
        if SOFT in examples and CLASSES in examples:  # the shades then lie between several classes
            examples.setdefault(NO_CLASSES, examples[SOFT])
        if NO_CLASSES in examples and not self.reader.as_stored:
            text = (
                f"{examples[NO_CLASSES]} has shades of grey that run into each other, as a depth map or a smoothly "
                "resized mask has. Save class numbers, and resize them with nearest neighbours. If these are classes, "
                "add fields.masks.as_stored=true."
            )
            return [Diagnostic(text, logging.ERROR)]
        if BINARY in examples and self.reader.white_class is None:
            text = (
                f"{examples[BINARY]} has only 0 and 255. If white is the object, add fields.masks.white_class=1. "
                "If it means unknown, add fields.masks.white_class=255."
            )
            return [Diagnostic(text, logging.ERROR)]
        return []


def _mask_kind(numbers: np.ndarray, has_palette: bool) -> str | None:
    """Guesses the kind of a mask from its values, or returns None for a blank one.

    A class covers areas, so some of its pixels equal all their neighbours. A shade on a soft edge has no such pixels.
    """
    values = np.unique(numbers)
    if has_palette or len(values) < 3:
        return BINARY if values.tolist() == [0, 255] else CLASSES if values.any() and values[0] < 255 else None
    inner = numbers[1:-1, 1:-1]
    neighbours = [numbers[:-2, 1:-1], numbers[2:, 1:-1], numbers[1:-1, :-2], numbers[1:-1, 2:]]
    is_flat = np.logical_and.reduce([inner == other for other in neighbours])
    is_grey = (inner >= 32) & (inner < 224)
    has_thin_greys = len(np.unique(inner[is_grey])) >= 3 and is_flat[is_grey].mean() < 0.1
    is_between = (np.minimum.reduce(neighbours) < inner) & (inner < np.maximum.reduce(neighbours))
    if (
        has_thin_greys
        and is_between[is_grey].mean() > 0.6
        and values[0] < 32
        and values[-1] >= 224
        and is_grey.mean() < 0.4
    ):
        return SOFT
    solid = len(np.unique(inner[is_flat]))
    steps = np.concatenate([np.diff(numbers.astype(int), axis=axis).ravel() for axis in (0, 1)])
    is_ramp = len(values) > 32 and (abs(steps[steps != 0]) <= 2).mean() > 0.6
    return NO_CLASSES if is_ramp or len(values) - solid > max(solid, 8) else CLASSES


def _numbers(file: AnyPath, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """Returns a PNG file's values, and whether it has a palette."""
    try:
        with transient_errors(file), Image.open(io.BytesIO(file.read_bytes()), formats=["PNG"]) as image:
            numbers, has_palette = np.asarray(image), image.mode == "P"
    except (OSError, ValueError, SyntaxError):
        raise BadFile(file, "not a whole PNG file") from None
    if numbers.ndim == 3 and (numbers[..., :3] == numbers[..., :1]).all():  # grey that was saved as colour
        numbers = numbers[..., 0]
    if numbers.ndim == 3 or numbers.max() > 255:
        raise BadFile(file, "it has colours, or numbers above 255. Save the class numbers as grey or with a palette")
    if numbers.shape != shape:
        raise BadFile(file, "it has another size than the first mask")
    return numbers.astype(np.uint8), has_palette
