"""Serves a sampler's clips in a curriculum's shapes.

The sampler's batches are laid end to end, and each step takes the next clips, as many as its shape has room for. So the
run sees the same items in the same order, and larger batches make its epochs shorter.
"""

from bisect import bisect_right

import numpy as np

from pipeline.errors import UserError
from pipeline.sampling.curricula.base import Grid, Phase
from pipeline.sampling.order import BatchShape, Order
from pipeline.seeding import Ints, derive, mix


class CurriculumOrder(Order):
    regular = False
    own_step = -1  # -2, -3 and so on stand for the curriculum's shapes

    def __init__(self, within: Order, phases: list[Phase], own: Grid, epochs: int) -> None:
        if within.adjustable or not within.regular:
            raise UserError(
                "A curriculum does not work with buckets, lanes or items' weights, nor with blocks in a weighted mix. "
                "Use sampler=per_video without weights, or curriculum=none."
            )
        pool = within.pool
        assert pool.clip is not None and pool.catalog is not None
        self.within, self.phases, self.own = within, phases, own
        self.departures = within.departures
        self.grids = list(dict.fromkeys([own, *(grid for phase in phases for grid in phase.grids)]))
        if (most := max(grid.frames for grid in self.grids)) > own.frames:
            raise UserError(
                f"A stage has {most} frames, and a clip only {own.frames}. Lower those, or raise clip.frames."
            )
        frame_counts = {grid.frames for grid in self.grids} - {own.frames}
        self.clips = {frames: pool.clip.with_frames(frames) for frames in frame_counts}
        # How many more starts each item has for a shorter clip.
        own_starts = pool.clip.start_counts(pool.catalog).clip(min=1)
        self.spare = {
            frames: (clip.start_counts(pool.catalog) - own_starts).clip(min=0)[pool.items]
            for frames, clip in self.clips.items()
        }

        self.keeps_batches = all(grid.batch_size == own.batch_size for grid in self.grids)
        self.bounds = np.cumsum([0, *map(within.batch_length, range(within.steps_per_pass))])  # of a pass's batches
        shares = np.diff([0, *(phase.until for phase in phases)])
        mean_batch = shares @ [np.mean([grid.batch_size for grid in phase.grids]) for phase in phases]
        steps = within.steps_per_pass if self.keeps_batches else int(-(-self.bounds[-1] // mean_batch))
        super().__init__(within.sampler, pool, pass_size=within.pass_size, steps_per_pass=steps)
        self.steps = epochs * (pool.steps_per_epoch or steps)
        self.begins = [0, *(round(phase.until * self.steps) for phase in phases[:-1])]  # the last phase never ends

    def _phase(self, step: int) -> tuple[Phase, int]:
        """Returns a step's phase, and how many of that phase's steps came before."""
        number = bisect_right(self.begins, step) - 1
        return self.phases[number], step - self.begins[number]

    def _grid(self, step: int) -> Grid:
        if step < 0:
            return self.grids[-step - 1]
        phase, earlier = self._phase(step)
        return phase.grids[earlier % len(phase.grids)]

    def batch_length(self, step: int) -> int:
        return self.within.batch_length(step) if self.keeps_batches and step >= 0 else self._grid(step).batch_size

    def clips_before(self, step: int) -> int:
        clips = 0
        for phase, begin, end in zip(self.phases, self.begins, [*self.begins[1:], step]):
            sizes = [grid.batch_size for grid in phase.grids]
            rounds, rest = divmod(max(min(end, step) - begin, 0), len(sizes))
            clips += rounds * sum(sizes) + sum(sizes[:rest])
        return clips

    def draw(self, step: int) -> tuple[Ints, Ints]:
        items, starts = self.within.draw(step) if self.keeps_batches else self._next_clips(step)
        if (spare := self.spare.get(self._grid(step).frames)) is not None:  # or no clip would reach an item's end
            starts = starts + mix(derive(self.pool.seed, "spare", step), np.arange(len(items))) % (spare[items] + 1)
        return items, starts

    def _next_clips(self, step: int) -> tuple[Ints, Ints]:
        count = self.batch_length(step)
        passes, position = divmod(self.clips_before(step), int(self.bounds[-1]))
        batch = int(self.bounds.searchsorted(position, side="right")) - 1
        skipped = position - self.bounds[batch]
        drawn: list[tuple[Ints, Ints]] = []
        while sum(len(items) for items, _ in drawn) < skipped + count:
            drawn.append(self.within.draw(passes * self.within.steps_per_pass + batch + len(drawn)))
        items, starts = (np.concatenate(arrays)[skipped : skipped + count] for arrays in zip(*drawn))
        return items, starts

    def shape(self, step: int) -> BatchShape:
        grid = self._grid(step)
        return BatchShape(self.clips.get(grid.frames), None if grid.size == self.own.size else grid.size)

    def batch_factor(self, step: int) -> float:
        return self._phase(step)[0].grids[-1].batch_size / self.own.batch_size

    def steps_of_largest_batches(self) -> list[int]:
        return [-number - 1 for number in range(len(self.grids))]

    def stand_in(self, step: int, number: int) -> int:
        return self.within.stand_in(max(step, 0), number)

    def describe(self) -> str:
        lines = [self.within.describe()]
        for phase, begin, end in zip(self.phases, self.begins, [*self.begins[1:], self.steps]):
            shapes = [
                f"{size} clips of {' x '.join(map(str, (frames, *(sides or ()))))}"
                for frames, sides, size in phase.grids
            ]
            lines += [f"Steps {begin:,} to {end - 1:,}: {', '.join(shapes)}"] if begin < end else []
        return "\n".join(lines).strip()
