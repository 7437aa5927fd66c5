"""The field "lengths" of `clip=whole`: how many of each clip's frames come before its padding."""

import numpy as np

from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Context, Field, ItemClips, Request
from pipeline.plans import BatchPlan


class Lengths(Field):
    def plan(self, plan: BatchPlan, context: Context) -> Request:
        return Request(np.dtype(np.int64))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        steps, stride = np.diff(clips.input_frames), getattr(context.schedule.clip, "stride", 1)
        out[clips.rows] = 1 + np.cumprod(steps >= stride, axis=1).sum(axis=1)
        return {}
