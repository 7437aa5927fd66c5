"""`sampler=all_windows`: every start of every item exactly once a pass, without ever listing them."""

from functools import lru_cache

import numpy as np
from pydantic import PositiveInt

from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.seeding import Ints, derive, shuffled


@lru_cache(maxsize=4)
def line_up(pool: Pool, start_every: int, seed: int | None) -> tuple[Ints, Ints]:
    """Returns the items in a shuffled order (unshuffled if `seed` is None), and the number of clips before each."""
    order = np.arange(len(pool))
    if seed is not None:
        order = shuffled(order, len(pool), seed)
    return order, np.concatenate([[0], np.cumsum(-(-pool.start_counts[order] // start_every))])


class AllWindows(Sampler):
    """Draws every start of every item once a pass, all shuffled together."""

    start_every: PositiveInt = 1  # takes only every n-th start
    shuffle: bool = True  # false gives the clips in order
    val_start_every: PositiveInt | None = None  # validation takes every n-th start, in place of `val_clips_per_video`

    def validation(self) -> Sampler:
        return (
            AllWindows(start_every=self.val_start_every, shuffle=False)
            if self.val_start_every
            else super().validation()
        )

    def size(self, pool: Pool) -> int:
        return int(line_up(pool, self.start_every, None)[1][-1])

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        if self.shuffle:
            positions = shuffled(positions, self.size(pool), derive(pool.seed, "order", pass_number))
        return self._locate(pool, positions, None)

    def _locate(self, pool: Pool, places: Ints, seed: int | None) -> tuple[Ints, Ints]:
        """Returns the item and the start at each of these positions, when the items are lined up end to end."""
        order, before = line_up(pool, self.start_every, seed)
        turns = np.searchsorted(before, places, side="right") - 1
        return order[turns], (places - before[turns]) * self.start_every
