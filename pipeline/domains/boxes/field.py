"""`fields=[boxes]`."""

import numpy as np
from PIL import Image, ImageDraw

from pipeline.errors import UserError
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import ClipView, Context, ItemClips
from pipeline.plans import BatchPlan, Geometry, Size
from pipeline.records import Catalog


class Boxes(Field):
    """Delivers the boxes of the marked frame. `boxes`, `[B, N, 4]`, has their left, top, right and bottom in the
    delivered frame. `box_labels`, `[B, N, classes]`, has 0 and 1, and `box_is_pad`, `[B, N]`, marks the padding. N is
    the largest number of boxes in any item of the split. A partly cropped box shrinks to its visible part, and a fully
    cropped one becomes padding. It needs `data=boxes`.
    """

    follows_pixels = True

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        catalog = context.catalog
        most = int(np.asarray(catalog.columns.get("box_count", 1)).max())  # a synthetic item has no boxes
        parts = [("boxes", np.float32, (most, 4)), ("box_labels", np.float32, (most, len(catalog.classes)))]
        layout = np.dtype([*parts, ("box_is_pad", bool, (most,))])
        return Request(layout, padded=(np.diff(plan.frames) == 0).any(axis=1))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        size = context.delivered_size
        mirrored = context.collate.flipped_labels(context.catalog.classes)
        for number, row in enumerate(clips.rows.tolist()):
            clip = ClipView(context, clips, number)
            out[row] = 0, 0, True
            for place, box in enumerate(_boxes(context.catalog, clip)):
                if (seen := delivered_box(box[:4], clip.geometry, size)) is not None:
                    out["boxes"][row, place] = seen
                    out["box_labels"][row, place, [mirrored[at] if clip.geometry.flip else at for at in box[4:]]] = 1
                    out["box_is_pad"][row, place] = False
        return {}

    def draw_marks(self, value: np.ndarray, time: int, picture: Image.Image, scale: float, colour: str) -> None:
        draw = ImageDraw.Draw(picture)
        for place in np.flatnonzero(~value["box_is_pad"]).tolist():
            box = (value["boxes"][place] * scale).tolist()
            draw.rectangle(box, outline=colour)
            draw.text((box[0] + 2, box[1]), str(place + 1), colour)


def _boxes(catalog: Catalog, clip: ClipView) -> list[list]:
    if "boxes" not in catalog.columns:
        return []
    if clip.numbers[len(clip.numbers) // 2] != clip.columns["marked_frame"]:
        raise UserError("fields=[boxes] needs the marked frame in the middle of the clip. Use clip=around.")
    return clip.columns["boxes"]


def delivered_box(box: list[float], geometry: Geometry, size: Size) -> np.ndarray | None:
    """Returns the bounding box of a box's visible part in the delivered frame, or None if nothing is visible.

    It clips the box to the crop, maps its corners, and clips the resulting polygon to the frame.
    """
    left, top, right, bottom = box
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]]).clip(*geometry.taken)
    shape = list(geometry.to_delivered(corners))
    for axis, side in enumerate(size[::-1]):
        shape = _cut(shape, [point[axis] for point in shape])
        shape = _cut(shape, [side - point[axis] for point in shape])
    if not shape or not (np.ptp(corners, axis=0) > 0).all() or not (np.ptp(shape, axis=0) > 0).all():
        return None
    return np.concatenate([np.min(shape, axis=0), np.max(shape, axis=0)])


def _cut(shape: list[np.ndarray], heights: list[float]) -> list[np.ndarray]:
    """Returns the part of a convex polygon above a line. `heights` has each corner's height above the line."""
    kept = []
    for at in range(len(shape)):
        if (heights[at - 1] < 0) != (heights[at] < 0):
            share = heights[at - 1] / (heights[at - 1] - heights[at])
            kept.append(shape[at - 1] + share * (shape[at] - shape[at - 1]))
        if heights[at] >= 0:
            kept.append(shape[at])
    return kept
