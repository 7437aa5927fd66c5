"""`fields=[points]`."""

import re

import numpy as np
from PIL import Image, ImageDraw

from pipeline.errors import Diagnostic, UserError
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import ClipView, Context, ItemClips
from pipeline.plans import BatchPlan

# The words left and right anywhere, or a lone L or R, as in l_hip, hip.R and LHip.
SIDE = re.compile(r"(?i:left|right)|(?<![A-Za-z])[LRlr](?![A-Za-z])|(?<![A-Z])[LR](?=[A-Z][a-z]|[^A-Za-z]|$)")
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Points(Field):
    """The marked points of each frame, as float32 `[B, T, K, 2]`: x and y in the delivered frame, where pixel i spans
    i to i + 1. An unmarked point is NaN. One that was cropped away lies outside the frame, or is NaN if a warp would
    bring it back. It needs `data=keypoints`, whose classes are the names of the points.
    """

    follows_pixels = True

    # The pairs of points that change places in a flip, as in `[[paw1,paw4]]`. Null finds them by the words left and
    # right, or by a lone L and R, in their names.
    swaps: list[tuple[str, str]] | None = None

    def partners(self, names: list[str]) -> list[int]:
        """Returns, for each point, the number of the point that it becomes in a flip."""
        if self.swaps is None:
            lower = [name.lower() for name in names]
            mirrored = [SIDE.sub(lambda side: OTHER_SIDE[side[0].lower()], name).lower() for name in names]
            partners = [lower.index(name) if name in lower else at for at, name in enumerate(mirrored)]
            return [other if partners[other] == at else at for at, other in enumerate(partners)]
        named = [name for pair in self.swaps for name in pair]
        if wrong := next((name for name in named if name not in names or named.count(name) > 1), None):
            raise UserError(f'fields.points.swaps: "{wrong}" must be in one pair, and one of {", ".join(names)[:300]}.')
        pairs = {one: other for pair in self.swaps for one, other in (pair, pair[::-1])}
        return [names.index(pairs.get(name, name)) for name in names]

    def diagnose(self, context: Context) -> list[Diagnostic]:
        names = context.catalog.classes
        pairs = [f"{names[at]} with {names[other]}" for at, other in enumerate(self.partners(names)) if at < other]
        swapped = ", ".join(pairs) or "no points. If some are a left and a right, name them in fields.points.swaps"
        return [Diagnostic(f"A flip swaps {swapped}.")] if context.collate.may_flip else []

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        layout = np.dtype((np.float32, (plan.frames.shape[1], len(context.catalog.classes), 2)))
        return Request(layout, padded=(np.diff(plan.frames) == 0).any(axis=1))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        out[clips.rows] = np.nan
        catalog, item = context.catalog.owner(clips.item)
        if "points" not in catalog.columns:  # new files have no points
            return {}
        of_file = np.flatnonzero(catalog.file_numbers == catalog.file_numbers[item])
        marked = dict(zip(catalog.columns["marked_frame"][of_file], of_file.tolist()))
        for number, row in enumerate(clips.rows.tolist()):
            clip = ClipView(context, clips, number)
            geometry = clip.geometry
            order = self.partners(catalog.classes) if geometry.flip else slice(None)
            for time in [time for time, frame in enumerate(clip.numbers) if frame in marked]:
                points = np.asarray(catalog.columns["points"][np.array([marked[clip.numbers[time]]])])[0][order]
                delivered = geometry.to_delivered(points)
                is_in_frame = ((delivered >= 0) & (delivered <= context.delivered_size[::-1])).all(axis=1)
                out[row, time] = np.where((is_in_frame & ~geometry.takes(points))[:, None], np.nan, delivered)
        return {}

    def draw_marks(self, value: np.ndarray, time: int, picture: Image.Image, scale: float, colour: str) -> None:
        """Draws the points. On a large picture it numbers them, so that a swap can be seen."""
        draw = ImageDraw.Draw(picture)
        for number in np.flatnonzero(~np.isnan(value[time, :, 0])).tolist():
            point = value[time, number] * scale
            draw.ellipse([*(point - 2.5), *(point + 1.5)], colour, "black")
            if picture.width > 200:
                draw.text((point[0] + 3, point[1] - 5), str(number + 1), colour)


class ToFullSize(Field):
    """The `[B, 3, 3]` map from the delivered frame back to the file's own pixels."""

    follows_pixels = True

    @property
    def may_be_annotation(self) -> bool:
        return False

    def layout(self, frames: int) -> np.dtype:
        return np.dtype((np.float32, (3, 3)))

    def value(self, clip: ClipView) -> np.ndarray:
        return np.linalg.inv(clip.geometry.matrix)
