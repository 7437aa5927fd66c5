"""A field for each further stream of the catalog, at the times of the inputs."""

import numpy as np

from pipeline.catalog.streams.frames import frames_at
from pipeline.errors import UserError
from pipeline.loading.collate.base import Drawn, Picked
from pipeline.loading.fields.base import Field, Request, Trace
from pipeline.loading.fields.pixels import Pixels, clip_layout
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan, Geometry
from pipeline.records import Catalog


class MainCamera(Pixels):
    """The inputs again, under the name that the dataset has for them."""

    copy_of = "inputs"


class Camera(Field):
    """Another camera's frames, processed by the collate function.

    It uses the same random numbers as the inputs, so it gets the same flip and a corresponding crop.
    """

    value_kind = "pictures"

    stream: str

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        frames, outside = frames_at(context.catalog, self.stream, plan.items, plan.frames)
        frame = context.collate.layout(context.catalog.stream(self.stream).layout(0))
        return Request(clip_layout(frame, frames.shape[1]), frames, outside.any(axis=1), self.stream)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        stream_context = context._replace(catalog=context.catalog.stream(self.stream))

        def geometry(row: int) -> Geometry | None:
            return stream_context.geometry(clips.item, clips.first.at(row))

        return context.collate.render(Picked(clips.data, clips.picks, clips.rows, clips.first, geometry), out)


class Depth(Field):
    """A depth camera's frames, as float32 `[T, 1, H, W]`.

    They get a crop that corresponds to the inputs', the same flip and warp, and no colour changes. Each pixel takes the
    nearest value, without blending, and is 0 where the frame has no picture.
    """

    stream: str

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        frames, outside = frames_at(context.catalog, self.stream, plan.items, plan.frames)
        size = context.collate.delivered_size or context.catalog.stream(self.stream).layout(0).shape
        layout = clip_layout(np.dtype((np.float32, (1, *size))), frames.shape[1])
        return Request(layout, frames, outside.any(axis=1), self.stream)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        context.require_geometry()
        size = out.shape[-2:]
        stream_context = context._replace(
            catalog=context.catalog.stream(self.stream), frame=np.dtype((np.uint8, (3, *size)))
        )
        for row, picks in zip(clips.rows.tolist(), clips.picks.tolist()):
            maps = np.array([clips.data[pick] for pick in picks])
            if not context.collate.delivered_size and maps.shape[1:] != size:
                raise UserError(f'The camera "{self.stream}" has several sizes. Use collate=resize.')
            geometry = stream_context.geometry(clips.item, clips.first.at(row))
            if geometry is None and maps.shape[1:] != size:
                raise UserError(
                    f'This collate function cannot resize the depth of "{self.stream}". Use collate=resize.'
                )
            out[row, :, 0] = maps if geometry is None else _resampled(maps, geometry, size)
        return {}

    def drawn_trace(self, value: np.ndarray) -> Trace | None:
        return Trace(value.mean(axis=(2, 3))) if len(value) > 1 else None


def _resampled(maps: np.ndarray, geometry: Geometry, size: tuple[int, ...]) -> np.ndarray:
    if maps.shape[1:] == size == geometry.full_size and np.allclose(geometry.matrix, np.eye(3), rtol=0):
        return maps
    places = geometry.to_full_size(np.indices(size)[::-1].transpose(1, 2, 0) + 0.5)
    sides = np.array(maps.shape[:0:-1])
    across, down = (places * sides / geometry.full_size[::-1]).astype(int).clip(0, sides - 1).transpose(2, 0, 1)
    return np.where(geometry.takes(places), maps[:, down, across], 0)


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
    kinds = {"pictures": Camera, "depth": Depth, "numbers": Rows}
    fields: dict[str, Field] = {catalog.main_name: MainCamera()} if catalog.main_name else {}
    return fields | {name: kinds[stream.holds](stream=name) for name, stream in catalog.streams.items() if stream.holds}
