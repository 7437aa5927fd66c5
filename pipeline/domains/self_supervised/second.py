"""`fields=[second]`."""

import numpy as np

from pipeline.loading.fields.base import Field
from pipeline.loading.fields.pixels import Pixels
from pipeline.plans import BatchPlan
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints, derive, mix


class SecondClip(Pixels):
    """Another clip of the same item, from another start and with a box of its own."""

    own_box: str | None = "second"
    random: bool = True  # draws the start at random. Otherwise, as in validation, it is half of the starts further on.

    def frames(self, plan: BatchPlan, schedule: Schedule) -> tuple[Ints, np.ndarray]:
        counts = np.maximum(schedule.start_counts[plan.items], 1)
        shifts = counts // 2
        if self.random:
            draws = mix(derive(plan.seed, "start", str(self.own_box)), np.arange(len(counts)))
            shifts = 1 + draws % np.maximum(counts - 1, 1)  # never 0, where there is another start
        starts = (plan.starts + shifts) % counts
        frames, padded = schedule.frames(schedule.clip_at(plan.step), plan.items, starts, plan.step)
        # A substitute's plan may have been cut or padded to the length of its batch.
        return frames[:, np.minimum(np.arange(plan.frames.shape[1]), frames.shape[1] - 1)], padded

    def validation(self) -> Field:
        return self.model_copy(update={"random": False})
