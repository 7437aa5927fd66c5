"""`fields=[future]`."""

from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.errors import UserError
from pipeline.loading.fields.pixels import Pixels
from pipeline.plans import BatchPlan
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints


class FutureFrames(Pixels):
    """The frames that follow the inputs, at the same spacing and in the same box. Only starts that leave room for them
    are drawn. It needs `clip=dense`.
    """

    length: Annotated[int, Field(ge=1, le=10_000)] = 2  # how many frames follow

    def reach(self, clip: Clip) -> Clip:
        if not clip.is_dense:
            raise UserError("The frames that follow a clip need an even spacing and one length. Use clip=dense.")
        return clip.model_copy(update={"frames": clip.longest + self.length})

    def frames(self, plan: BatchPlan, schedule: Schedule) -> tuple[Ints, np.ndarray]:
        frames, padded = schedule.frames(self.reach(schedule.clip), plan.items, plan.starts, plan.step)
        return frames[:, -self.length :], padded
