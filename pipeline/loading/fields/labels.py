"""The field "labels", for items of one class each."""

import numpy as np

from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import NO_LABEL
from pipeline.seeding import Ints


class ClassNumber(Field):
    """The number of the item's class, or -1. A column or a field of the same name takes its place."""

    is_logged = False  # each clip's "label" says the same

    def layout(self, frames: int) -> np.dtype:
        return np.dtype(np.int64)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = context.catalog.labels[clips.item]
        return {}

    def flip(self, out: np.ndarray, rows: Ints, classes: Ints) -> None:
        out[rows] = np.append(classes, NO_LABEL)[out[rows]]
