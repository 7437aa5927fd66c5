"""`collate=stack`."""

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
