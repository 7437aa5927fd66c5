"""The field "inputs", which is also the base class of fields that hold other clips."""

import numpy as np

from pipeline.errors import UserError
from pipeline.loading.collate.base import Draw, Drawn, Picked
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints, derive


def clip_layout(frame: np.dtype, frames: int) -> np.dtype:
    """Returns the dtype and shape of a clip of so many frames."""
    if (size := frame.itemsize * frames) >= 2**31:  # NumPy's limit for a layout
        raise UserError(f"One clip would take {size / 1e9:,.1f} GB, over the limit of 2. Make it smaller.")
    return np.dtype((frame.base, (frames, *frame.shape)))


class Pixels(Field):
    """Frames or rows, processed by the collate function. With its defaults, this is the field "inputs"."""

    value_kind = "pictures"

    # Any name gives this field its own random crop and flip. With null, it shares those of the inputs.
    own_box: str | None = None

    def frames(self, plan: BatchPlan, schedule: Schedule) -> tuple[Ints, np.ndarray]:
        """Returns the `[B, T]` frames to read, and whether each item was too short for them."""
        return plan.frames, plan.padded

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        frames, padded = self.frames(plan, context.schedule)
        return Request(clip_layout(context.frame, frames.shape[1]), frames, padded)

    def crop_draw(self, draw: Draw) -> Draw:
        return draw._replace(seed=derive(draw.seed, self.own_box)) if self.own_box else draw

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        first = self.crop_draw(clips.first)
        geometry = (lambda row: context.geometry(clips.item, first.at(row))) if self.own_box else clips.geometry
        return context.collate.render(Picked(clips.data, clips.picks, clips.rows, first, geometry), out)
