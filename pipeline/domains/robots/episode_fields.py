"""The small fields that `data=lerobot` adds. The current frame is the clip's last one."""

import numpy as np

from pipeline.catalog.streams.frames import frames_at
from pipeline.domains.robots.columns import TaskReader
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan


class FrameIndex(Field):
    """The last frame's `frame_index`, which is its number within the episode unless rows were filtered out."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype(np.int64)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        numbers = clips.input_frames[:, -1] - context.catalog.firsts[clips.item]
        if "task" in context.catalog.streams:
            files, item = context.catalog.stream("task").owner(clips.item)
            if isinstance(files.reader, TaskReader) and files.reader.skips:
                numbers = files.reader.frame_index(files.location_of(item), files.firsts[item] + numbers)
        out[clips.rows] = numbers
        return {}


class HistoryIsPad(Field):
    """Says for each frame whether it is padding, in place of a frame before the episode began."""

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        is_pad = _is_pad(context, plan.items[:, None], plan.frames)
        return Request(np.dtype((bool, plan.frames.shape[1:])), padded=is_pad.any(axis=1))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = _is_pad(context, clips.item, clips.input_frames)
        return {}


def _is_pad(context: Context, items: np.ndarray | int, frames: np.ndarray) -> np.ndarray:
    steps_back = np.arange(frames.shape[1])[::-1] * context.schedule.clip.least_gap
    return frames[:, -1:] - steps_back < context.catalog.firsts[items]


class TaskText(Field):
    """What the robot is doing, in words."""

    @property
    def may_be_annotation(self) -> bool:
        return True

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        rows, _ = frames_at(context.catalog, "task", plan.items, plan.frames[:, -1:])
        return Request(np.dtype(object), rows, stream="task")

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = np.asarray(clips.data)[clips.picks[:, 0]]
        return {}
