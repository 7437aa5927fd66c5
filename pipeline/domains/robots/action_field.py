"""`fields=[action]`."""

from typing import Annotated

import numpy as np
import pydantic

from pipeline.catalog.streams.frames import frames_at, held
from pipeline.errors import UserError
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Request
from pipeline.loading.fields.pixels import clip_layout
from pipeline.loading.fields.stream import Rows
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan
from pipeline.records import Catalog
from pipeline.seeding import Ints


class ActionChunk(Rows):
    """Delivers the rows of a stream from the clip's last frame on, as `[B, length, D]`. Past the item's end, its last
    row is repeated, and `action_is_pad`, `[B, length]`, marks those rows. `data=lerobot` adds this field.
    """

    forbids_flip = True

    stream: str = "action"  # the stream of numbers that it reads
    length: Annotated[int, pydantic.Field(ge=1, le=10_000)] = 16  # how many rows, at most 10,000

    @property
    def may_be_annotation(self) -> bool:
        return True

    @property
    def reads_stream(self) -> str:
        return self.stream

    def rows(self, catalog: Catalog, items: Ints, frames: Ints) -> tuple[Ints, np.ndarray]:
        if self.stream not in catalog.streams:
            raise UserError(f'fields=[action] needs a stream "{self.stream}". Use data=lerobot, or data.streams.')
        now, outside = frames_at(catalog, self.stream, items, frames[:, -1:])
        rows, beyond = held(catalog.stream(self.stream), items, now + np.arange(self.length))
        return rows, beyond | outside

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        rows, is_pad = self.rows(context.catalog, plan.items, plan.frames)
        layout = clip_layout(context.catalog.stream(self.stream).layout(0), self.length)
        return Request(layout, rows, is_pad.any(axis=1), self.stream)


class ActionIsPad(ActionChunk):
    def plan(self, plan: BatchPlan, context: Context) -> Request:
        return Request(np.dtype((bool, (self.length,))))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = self.rows(context.catalog, np.full(len(clips.rows), clips.item), clips.input_frames)[1]
        return {}

    def drawn_trace(self, value: np.ndarray) -> None:
        return None
