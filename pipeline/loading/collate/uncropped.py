"""`collate=stack` and `full_size`, which deliver frames at their own size."""

from collections.abc import Sequence

import numpy as np

from pipeline.errors import UserError
from pipeline.loading.collate.base import Collate, Draw, Drawn, Picked
from pipeline.plans import Box, Geometry, Size


class Stack(Collate):
    """Copies frames or rows into the batch unchanged. It is meant for arrays: video would stay `[B, T, H, W, 3]`.

    All of an item's clips are copied in one operation.
    """

    def plan_geometry(self, full_size: Size, read_size: Size, draw: Draw) -> Geometry:
        whole = Box(0, 0, *read_size)
        return Geometry(full_size, read_size, whole, False, whole)

    def render(self, clips: Picked, out: np.ndarray) -> dict[int, Drawn]:
        data, picks, rows, *_ = clips
        if data[0].shape != out.shape[2:]:
            raise UserError(f"collate=stack met the shapes {out.shape[2:]} and {data[0].shape}. Use a cropping one.")
        out[rows] = np.asarray(data).take(picks, axis=0)
        return {}


class FullSize(Collate):
    """Whole frames as `[3, H, W]`, without any resizing. Each camera keeps its own size, which all items must share."""

    makes_pictures = True

    def layout(self, frame: np.dtype) -> np.dtype:
        if frame.base != np.uint8 or frame.shape[2:] != (3,):
            raise UserError("These items are not video. Use collate=stack.")
        return np.dtype((np.uint8, (3, *frame.shape[:2])))

    def plan_geometry(self, full_size: Size, read_size: Size, draw: Draw) -> Geometry:
        whole = Box(0, 0, *read_size)
        return Geometry(full_size, read_size, whole, False, whole)

    def copy_clip(self, frames: Sequence[np.ndarray], out: np.ndarray, draw: Draw) -> Drawn:
        height, width = out.shape[-2:]
        for frame, delivered in zip(frames, out):
            if frame.shape[:2] != (height, width):
                sizes = f"{width}x{height} and {frame.shape[1]}x{frame.shape[0]}"
                raise UserError(f"collate=full_size met the sizes {sizes}. Use collate=resize.")
            delivered[...] = frame.transpose(2, 0, 1)
        return Drawn((0, 0, height, width))
