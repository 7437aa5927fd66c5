"""Depth cameras, as float32 millimetres. LeRobot stores them as video of 12 bits, or as pictures of 16 or 32."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from PIL import Image

from pipeline.common.transient import raise_if_transient
from pipeline.domains.robots.columns import PictureReader, column_length
from pipeline.domains.robots.meta import DepthScale
from pipeline.domains.robots.picked import PickedReader
from pipeline.errors import BadFile
from pipeline.records import FileIndex, Frames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.container import ToRgb
from pipeline.video.decode import decode
from pipeline.video.deep import ToDepth, shrunk
from pipeline.video.faults import ruling_out_machine_faults

CODES = 4096
NOT_DEPTH = "info.json calls it depth, but its values have 8 bits. To read it as a picture, add data.depth=rgb"
WHITE = 10_000  # the millimetres that become white, when depth is shown as a picture


@lru_cache
def millimetres(scale: DepthScale) -> np.ndarray:
    """Returns the distance for each code. It follows LeRobot's float32 steps, so that it rounds in the same way."""
    least, most = scale.depth_min, scale.depth_max
    if scale.use_log:
        least, most = math.log(least + scale.shift), math.log(most + scale.shift)
    metres = np.arange(CODES, dtype=np.float32) * np.float32((most - least) / (CODES - 1)) + np.float32(least)
    if scale.use_log:
        metres = np.exp(metres.astype(float)).astype(np.float32) - np.float32(scale.shift)
    return np.rint(metres.clip(scale.depth_min, scale.depth_max) * np.float32(1000)).clip(0, 2**16 - 1)


class DepthVideoReader(PickedReader):
    scale: DepthScale

    def index(self, path: AnyPath) -> FileIndex:
        index = super().index(path)
        with ruling_out_machine_faults(path):
            if any(frame.format.components[0].bits <= 8 for _, frame in decode(path, index.details, [0])):
                raise BadFile(path, NOT_DEPTH)
        return index

    def index_key(self) -> str:
        return f"{super().index_key()} depth"

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.float32, super().layout(index).shape[:2]))

    def converter(self, index: FileIndex) -> ToRgb:
        height, width = self.layout(index).shape
        turns, mirrored = index.details["turns"], index.details.get("mirrored", False)
        return ToDepth(millimetres(self.scale), height, width, turns, mirrored)


class DepthPictureReader(PictureReader):
    in_metres: bool = False

    def index(self, path: AnyPath) -> FileIndex:
        length = column_length(path, self.column)
        with self._opened(path, self.pictures(path, np.array([0]))[0]) as image:
            return FileIndex(length, {"height": image.height, "width": image.width, "codec": image.format}, self.fps)

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.float32, super().layout(index).shape[:2]))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        height, width = self.layout(index).shape[:2]
        maps = []
        for content in self.pictures(path, frames):
            with self._opened(path, content) as image:
                maps.append(shrunk(np.array(image, np.float32), height, width) * (1000 if self.in_metres else 1))
        return Frames(maps, frames)

    @contextmanager
    def _opened(self, path: AnyPath, content: bytes) -> Iterator[Image.Image]:
        try:
            with Image.open(io.BytesIO(content), formats=("TIFF", "PNG", "JPEG")) as image:
                if not image.mode.startswith(("I", "F")):
                    raise BadFile(path, NOT_DEPTH)
                yield image
        except BadFile:
            raise
        except Exception as error:  # Pillow raises many kinds on a damaged file
            raise_if_transient(path, error)
            raise BadFile(path, f'its column "{self.column}" is not sound TIFF or PNG images') from None


class GreyDepthReader(DepthPictureReader):
    """Reads depth as grey pictures, for the `inputs` of a dataset that has no other camera."""

    def layout(self, index: FileIndex) -> np.dtype:
        return PictureReader.layout(self, index)

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        grey = (np.nan_to_num(super().read(path, index, frames).data).clip(0, WHITE) * (255 / WHITE)).astype(np.uint8)
        return Frames(grey[..., None].repeat(3, axis=-1), frames)
