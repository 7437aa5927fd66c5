"""The fields that read no frames: the labels, kept columns, `lengths`, `times`, those of lanes, and blanks."""

import numpy as np

from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import ClipView, Context, ItemClips
from pipeline.plans import NO_LABEL, BatchPlan
from pipeline.seeding import Ints


class FromColumn(Field):
    """Each item's value in a column of the catalog: a text, a list, or numbers."""

    name: str

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        values = context.catalog.columns[self.name][plan.items[:1]]
        if isinstance(values, list):
            return Request(np.dtype(object))
        is_narrowed = values.dtype.kind == "f" and self.name not in context.catalog.wide_columns
        return Request(np.dtype((np.float32 if is_narrowed else values.dtype, values.shape[1:])))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        value = context.catalog.columns[self.name][np.array([clips.item])][0]
        for row in clips.rows.tolist():
            out[row] = value
        return {}

    def flip(self, out: np.ndarray, rows: Ints, classes: Ints) -> None:
        if self.name == "labels":
            out[rows] = out[rows][:, classes]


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


class Lengths(Field):
    """How many of each clip's frames come before its padding."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype(np.int64)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        goes_on = np.diff(clips.input_frames) >= context.schedule.clip.least_gap
        out[clips.rows] = 1 + np.cumprod(goes_on, axis=1).sum(axis=1)
        return {}


class IsFirst(Field):
    """Whether a clip is its item's first, for `sampler=lanes`."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype(bool)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = clips.input_frames[:, 0] == context.catalog.firsts[clips.item]
        return {}


class Slot(Field):
    """A clip's position in the global batch, which with `sampler=lanes` is its lane."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype(np.int64)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = clips.first.slot + clips.rows
        return {}


class Times(Field):
    """When a player shows each of the clip's frames, as float64 `[B, T]` seconds."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype((np.float64, (frames,)))

    def value(self, clip: ClipView) -> np.ndarray:
        return clip.times


class Blank(Field):
    """Zeros, or an empty text, in the layout of another field."""

    like: Field

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        return Request(self.like.plan(plan, context).layout)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = "" if out.dtype == object else 0
        return {}
