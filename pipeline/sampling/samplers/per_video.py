"""`sampler=per_video`."""

import numpy as np
from pydantic import PositiveInt

from pipeline.errors import UserError
from pipeline.sampling.blocks import Blocks
from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.seeding import Ints, derive, mix, shuffled


class PerVideo(Sampler):
    """`clips_per_video` new clips of every item in every pass. A pass is several rounds over all items."""

    clips_per_video: PositiveInt = 4
    clips_together: PositiveInt = 1
    block: PositiveInt | None = None  # items that give all their clips of a pass before the next ones give any

    def order(self, pool: Pool) -> Order:
        if not self.block:
            return super().order(pool)
        rounds = self.clips_per_video // self.clips_together
        return Blocks(self, pool, block=self.block, rounds=rounds, together=self.clips_together)

    def size(self, pool: Pool) -> int:
        for name, value in {"sampler.clips_per_video": self.clips_per_video, "batch_size": pool.batch_size}.items():
            if value % self.clips_together:
                raise UserError(
                    f"{name} ({value}) must be a multiple of sampler.clips_together ({self.clips_together})."
                )
        return len(pool) * self.clips_per_video

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        rounds, chosen, members = self._rounds(pool, pass_number, positions, len(pool))
        return chosen, pool.walk(chosen, rounds * self.clips_together + members)

    def _rounds(self, pool: Pool, pass_number: int, positions: Ints, choices: int) -> tuple[Ints, Ints, Ints]:
        """Each position's round (counted over the run), its pick in that round's shuffle, and its place in a group."""
        groups, members = np.divmod(pass_number * self.size(pool) + positions, self.clips_together)
        rounds, turns = np.divmod(groups, choices)
        return rounds, shuffled(turns, choices, mix(derive(pool.seed, "order"), rounds)), members
