"""`fields=[frame_labels]`."""

import numpy as np

from pipeline.domains.timelines.frame_runs import true_runs
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import NO_LABEL, BatchPlan
from pipeline.seeding import Ints


class FrameLabels(Field):
    """Delivers the class of each of a clip's frames, for a timeline. The value is `[B, T]` class numbers, where 0 is
    the background, or for multi-label data `[B, T, classes]` of 0 and 1. A flip swaps the classes for left and right.
    New files get -1 for every frame.
    """

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        column = true_runs(context.catalog)
        length = plan.frames.shape[1]
        if column and column.background is None:
            return Request(np.dtype((np.float32, (length, len(context.catalog.classes)))))
        return Request(np.dtype((np.int64, (length,))))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        if not (column := true_runs(context.catalog)):
            out[clips.rows] = NO_LABEL
            return {}
        firsts, stops, labels = column.of(clips.item).T
        if column.background is not None:
            out[clips.rows] = labels[stops.searchsorted(clips.input_frames, side="right")]
            return {}
        frames = clips.input_frames[..., None]
        clip, place, run = np.nonzero((firsts <= frames) & (frames < stops))
        out[clips.rows] = 0
        out[clips.rows[clip], place, labels[run]] = 1
        return {}

    def flip(self, out: np.ndarray, rows: Ints, classes: Ints) -> None:
        if out.ndim == 3:
            out[rows] = out[rows][..., classes]
        else:
            out[rows] = np.append(classes, NO_LABEL)[out[rows]]
