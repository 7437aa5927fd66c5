"""PNG files whose pixels are class numbers: one for a picture, or a folder of them for the frames of a video."""

import io
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.common.transient import passing_trouble
from pipeline.errors import BadFile
from pipeline.images.frames import FrameReader
from pipeline.images.pictures import ImageReader
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import suffix_of


class MaskReader(Reader):
    suffixes = (".png",)
    same_layout = False
    reads_stores = True
    needs_every_frame = True

    folders: tuple[str, str]  # the name of the pictures' folder, and that of the masks'
    white_class: int | None = None  # what 255 becomes

    def default_path(self, root: AnyPath, path: str) -> str:
        """The same place below the masks' folder, which may lie above the root."""
        stem = posixpath.splitext(path)[0]
        path = f"{stem}.png" if suffix_of(path) in ImageReader.suffixes else stem if suffix_of(path) else path
        above = f"{root}/" if isinstance(root, Path) else "/"
        before, found, after = f"{above}{path}".rpartition(f"/{self.folders[0]}/")
        return os.path.relpath(f"{before}/{self.folders[1]}/{after}", above) if found else ""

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
        first = self.read(path, index, np.array([0])).data[0]
        return index._replace(details=index.details | {"is_binary": np.unique(first).tolist() == [0, 255]})

    def stream_doubt(self, indexes: Mapping[str, FileIndex]) -> str | None:
        binary = next((path for path, index in indexes.items() if index.details["is_binary"]), None)
        if not binary or self.white_class is not None:
            return None
        return (
            f"{binary} has only 0 and 255. If white is the object, add fields.masks.white_class=1. "
            "If it means unknown, add fields.masks.white_class=255."
        )

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.uint8, (index.details["height"], index.details["width"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        files = [self._pictures(path).picture_file(path, index, frame) for frame in frames.tolist()]
        masks = [_numbers(file, self.layout(index).shape) for file in files]
        if self.white_class is not None:
            masks = [np.where(mask == 255, np.uint8(self.white_class), mask) for mask in masks]
        return Frames(masks, frames)


def _numbers(file: AnyPath, shape: tuple[int, ...]) -> np.ndarray:
    try:
        with passing_trouble(file), Image.open(io.BytesIO(file.read_bytes()), formats=["PNG"]) as image:
            numbers = np.asarray(image)
    except (OSError, ValueError, SyntaxError):
        raise BadFile(file, "not a whole PNG file") from None
    if numbers.ndim == 3 and (numbers[..., :3] == numbers[..., :1]).all():  # grey that was saved as colour
        numbers = numbers[..., 0]
    if numbers.ndim == 3 or numbers.max() > 255:
        raise BadFile(file, "it has colours, or numbers above 255. Save the class numbers as grey or with a palette")
    if numbers.shape != shape:
        raise BadFile(file, "it has another size than the first mask")
    return numbers.astype(np.uint8)
