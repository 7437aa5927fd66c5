"""The field "lengths" of `clip=whole`."""

import numpy as np

from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field
from pipeline.loading.fields.view import Context, ItemClips


class Lengths(Field):
    """How many of each clip's frames come before its padding."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype(np.int64)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        goes_on = np.diff(clips.input_frames) >= context.schedule.clip.least_gap
        out[clips.rows] = 1 + np.cumprod(goes_on, axis=1).sum(axis=1)
        return {}
