"""`fields=[tube_mask]`."""

from typing import Annotated

import numpy as np
import pydantic

from pipeline.errors import UserError
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan
from pipeline.seeding import derive, shuffled


class TubeMask(Field):
    """Which patches are hidden, in every frame of the clip alike, as bool `[B, H / patch, W / patch]`. Each clip has
    the same number of them, and at least one of each kind.
    """

    patch: pydantic.PositiveInt = 8  # the side of a patch, in pixels
    share: Annotated[float, pydantic.Field(gt=0, lt=1)] = 0.75  # of the patches that are hidden
    random: bool = True  # draws them anew for every clip. Otherwise, as in validation, an item always has the same.

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        height, width = context.delivered_size
        if height % self.patch or width % self.patch or height * width == self.patch**2:
            raise UserError(f"fields.tube_mask.patch must cut frames of {height} x {width} into several whole patches.")
        return Request(np.dtype((bool, (height // self.patch, width // self.patch))))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        count = out[0].size
        hidden = min(max(round(self.share * count), 1), count - 1)
        for row in clips.rows.tolist():
            draw = clips.first.at(row)
            seed = derive(draw.seed, "tube mask", draw.slot) if self.random else derive("tube mask", clips.item)
            out[row].flat = shuffled(np.arange(count), count, seed) < hidden
        return {}

    def validation(self) -> Field:
        return self.model_copy(update={"random": False})
