"""Stands in for a field that new files cannot supply, such as a target."""

import numpy as np

from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan


class Blank(Field):
    """Zeros, or an empty text, in the layout of another field."""

    like: Field

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        return Request(self.like.plan(plan, context).layout)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = "" if out.dtype == object else 0
        return {}
