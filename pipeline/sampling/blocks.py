"""`sampler.block`: a pass goes through blocks of items, and each block gives all its rounds before the next.

A pass lays its shuffled items out in rows of one batch each, and a block is several of those rows. In a round, each
item of the block is drawn once. Each round shuffles every column of the block separately. So batches differ from round
to round, while an item keeps its slot, and therefore its rank. The items left over for a last, short row stay together.
"""

from typing import Protocol

import numpy as np

from pipeline.sampling.order import Order, Passes
from pipeline.sampling.pool import Pool
from pipeline.seeding import Ints, derive, mix, shuffled


class InRounds(Passes, Protocol):
    """What blocks need of their sampler."""

    @property
    def block(self) -> int | None: ...

    @property
    def inseparable_clips(self) -> int: ...


class Blocks(Order):
    def __init__(self, sampler: InRounds, pool: Pool) -> None:
        super().__init__(sampler, pool)
        self.together = sampler.inseparable_clips
        self.rounds = self.pass_size // (len(pool) * self.together)
        self.columns = pool.batch_size // self.together
        self.rows = pool.steps_for(len(pool), self.columns)
        self.block_rows = -(-(sampler.block or 1) // self.columns)
        self.steps_per_pass = self.rows * self.rounds

    def _place(self, step: int) -> tuple[range, int, int]:
        """Returns the rows of this step's block, the number of the round, and the step's position within that round."""
        block, within = divmod(step % self.steps_per_pass, self.block_rows * self.rounds)
        rows = range(self.rows)[block * self.block_rows :][: self.block_rows]
        round_number, turn = divmod(within, len(rows))
        return rows, round_number, turn

    def batch_length(self, step: int) -> int:
        rows, _, turn = self._place(step)
        return min(self.columns, len(self.pool) - rows[turn] * self.columns) * self.together

    def draw(self, step: int) -> tuple[Ints, Ints]:
        pass_number = step // self.steps_per_pass
        rows, round_number, turn = self._place(step)
        columns = np.arange(self.batch_length(step) // self.together)
        full_rows = min(rows.stop, len(self.pool) // self.columns) - rows.start
        turns = np.full_like(columns, turn)
        if turn < full_rows:
            seeds = mix(derive(self.pool.seed, "round", pass_number, rows.start, round_number), columns)
            turns = shuffled(turns, full_rows, seeds)
        places = (rows.start + turns) * self.columns + columns
        items = shuffled(places, len(self.pool), derive(self.pool.seed, "blocks", pass_number)).repeat(self.together)
        draws = (pass_number * self.rounds + round_number) * self.together + np.arange(len(items)) % self.together
        return items, self.pool.walk(items, draws)

    def reuse_until(self, step: int) -> int:
        return step - step % self.steps_per_pass + self._place(step)[0].stop * self.rounds
