"""A field for each further stream of the catalog, at the times of the inputs."""

import numpy as np

from pipeline.catalog.streams.frames import frames_at
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request, Trace
from pipeline.loading.fields.pixels import Pixels, clip_layout
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan, Geometry
from pipeline.records import Catalog


class MainCamera(Pixels):
    """The inputs again, under the name that the dataset has for them."""

    copy_of = "inputs"


class Camera(Field):
    """Another camera through the collate function. It gets the inputs' draws, so the same flip and a like box."""

    value_kind = "pictures"

    stream: str

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        frames, outside = frames_at(context.catalog, self.stream, plan.items, plan.frames)
        frame = context.collate.layout(context.catalog.stream(self.stream).layout(0))
        return Request(clip_layout(frame, frames.shape[1]), frames, outside.any(axis=1), self.stream)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        own = context._replace(catalog=context.catalog.stream(self.stream))

        def geometry(row: int) -> Geometry | None:
            return own.geometry(clips.item, clips.first.at(row))

        return context.collate.copy_planned(clips.data, clips.picks, out, clips.rows, clips.first, geometry)


class Rows(Field):
    """A row of numbers for each frame."""

    stream: str

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        frames, outside = frames_at(context.catalog, self.stream, plan.items, plan.frames)
        row = context.catalog.stream(self.stream).layout(0)
        return Request(clip_layout(row, frames.shape[1]), frames, outside.any(axis=1), self.stream)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = np.asarray(clips.data)[clips.picks]
        return {}

    def drawn_trace(self, value: np.ndarray) -> Trace | None:
        return Trace(value.reshape(len(value), -1)) if len(value) > 1 else None


def stream_fields(catalog: Catalog) -> dict[str, Field]:
    kinds = {"pictures": Camera, "numbers": Rows}
    fields: dict[str, Field] = {catalog.main_name: MainCamera()} if catalog.main_name else {}
    return fields | {name: kinds[each.holds](stream=name) for name, each in catalog.streams.items() if each.holds}
