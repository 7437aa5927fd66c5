"""`curriculum=stages` and `multigrid`."""

import math
from itertools import pairwise
from typing import Annotated

from pydantic import Field, PositiveInt, field_validator

from pipeline.sampling.curricula.base import Curriculum, Grid, Phase
from pipeline.settings import Settings, Share

Side = Annotated[int, Field(ge=1, le=8192)]


class Stage(Settings):
    until: Annotated[float, Field(gt=0, le=1)]
    frames: PositiveInt | None = None
    size: Side | tuple[Side, Side] | None = None
    batch_size: PositiveInt | None = None


class Stages(Curriculum):
    """The run goes through stages that you list."""

    # Each stage has `until`, the share of the run's steps at which it ends, and may have `frames`, `size` and
    # `batch_size`. What it leaves out is the run's own, and so is every step after the last stage.
    stages: list[Stage] = [Stage(until=0.5, frames=4, size=32), Stage(until=1)]

    @field_validator("stages")
    @classmethod
    def _check_order(cls, stages: list[Stage]) -> list[Stage]:
        if any(later.until <= earlier.until for earlier, later in pairwise(stages)):
            raise ValueError("each `until` is a share of the whole run, and must be above the one before")
        return stages

    def phases(self, own: Grid, steps: int) -> list[Phase]:
        phases = []
        for stage in self.stages:
            size = (stage.size, stage.size) if isinstance(stage.size, int) else stage.size
            grid = Grid(stage.frames or own.frames, size or own.size, stage.batch_size or own.batch_size)
            phases.append(Phase(stage.until, [grid]))
        return [*phases, Phase(1, [own])]


# The stages of a long cycle, each with its shares of the frames and of the frames' sides.
LONG_CYCLE = [(1 / 4, math.sqrt(1 / 2)), (1 / 2, math.sqrt(1 / 2)), (1 / 2, 1), (1, 1)]
SHORT_CYCLE = [1 / 2, math.sqrt(1 / 2)]  # the sides of two steps in three. The third has the long cycle's.


class Multigrid(Curriculum):
    """The cycles of Wu and others, "A Multigrid Method for Efficiently Training Video Models" (2020). A long cycle
    grows the clips in four stages, and within each the size changes at every step. Smaller clips get larger batches.
    """

    cycles: PositiveInt = 1  # the number of long cycles
    finish: Share = 0.2  # the share of the steps at the end that have the run's own shape
    # A clip with k times fewer pixels gets k times the batch, as far as that leaves the run this many steps. A short
    # run cannot spare steps, and would learn less. With 1, the batches are the paper's.
    least_steps: PositiveInt = 10_000
    multiple: PositiveInt = 8  # a smaller side is rounded to a multiple of this

    def phases(self, own: Grid, steps: int) -> list[Phase]:
        stages = LONG_CYCLE * self.cycles
        most_growth = max(steps / self.least_steps, 1)
        phases = []
        for number, (frames, side) in enumerate(stages, 1):
            grids = [self._grid(own, frames, each, most_growth) for each in (*SHORT_CYCLE, side)]
            phases.append(Phase((1 - self.finish) * number / len(stages), grids))
        return [*phases, Phase(1, [own])]

    def _grid(self, own: Grid, frames_share: float, side_share: float, most_growth: float) -> Grid:
        frames = min(max(round(own.frames * frames_share), 2), own.frames)  # one frame would show no motion
        size = own.size and (self._side(own.size[0], side_share), self._side(own.size[1], side_share))
        saving = own.frames / frames * math.prod(own.size or ()) / math.prod(size or ())
        return Grid(frames, size, round(own.batch_size * min(saving, most_growth)))

    def _side(self, own: int, share: float) -> int:
        return own if share == 1 else min(max(round(own * share / self.multiple), 1) * self.multiple, own)
