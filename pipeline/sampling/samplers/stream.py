"""`sampler=stream`: every start once a pass, in an order that reads each file from front to back."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.sampling.samplers.base import Sampler
from pipeline.seeding import Ints, derive, mix, shuffled


@lru_cache(maxsize=16)
def _window_order(size: int, seed: int, begin: int) -> Ints:
    """Returns the positions `begin` to `begin + size`, shuffled. It is cached, because successive batches need it."""
    return begin + shuffled(np.arange(size), size, int(mix(seed, begin)[0]))


class Stream(AllWindows):
    """Draws every start once a pass, file after file in a seeded order, and shuffles only within a window.

    Use it for very many small rows. Validation takes every sample, in order.

    A long pass is cut into lanes, which take turns giving a batch, as the workers do. So with 8 lanes and 2, 4 or 8
    workers, each lane stays with one worker, and no block is decompressed twice.
    """

    window: Annotated[int, Field(ge=1, le=2**22)] = 32768  # the shuffle window in samples, at most 4,194,304
    # A long pass is cut into this many lanes, which take turns giving a batch. Make it a multiple of
    # `loader.num_workers`, so that each lane stays with one worker.
    lanes: PositiveInt = 8

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        if not self.shuffle:
            return self._locate(pool, positions, None)
        seed = derive(pool.seed, "order", pass_number)
        lane, begin = self._lane(pool, int(positions[0]))
        end = begin + len(positions)
        places = []
        # The batch takes samples `begin` to `end` of its lane, which may lie in more than one window.
        for window in range(begin - begin % self.window, end, self.window):
            size = min(self.window, len(lane) - window)
            order = _window_order(size, seed, lane.start + window)
            places.append(order[max(begin - window, 0) : end - window])
        return self._locate(pool, np.concatenate(places), seed)

    def _lane(self, pool: Pool, position: int) -> tuple[range, int]:
        """Returns the lane that serves this position of a pass, as a range of samples, and the offset into that lane.

        100 samples in batches of 8 on 3 lanes are 4 whole rounds, and 4 samples more for the lane whose turn is next.
        So the lanes hold 36, 32 and 32 samples. Batch 7 is the third of lane 1, and begins at its sample 16.
        """
        total = self.size(pool)
        batch_size = pool.batch_size
        lanes = self.lanes if total >= self.lanes * self.window else 1
        whole_rounds, left_over = divmod(total, lanes * batch_size)
        in_last_round = np.clip(left_over - np.arange(lanes) * batch_size, 0, batch_size)
        lengths = whole_rounds * batch_size + in_last_round

        batch, within_batch = divmod(position, batch_size)
        turn, lane = divmod(batch, lanes)
        first = int(lengths[:lane].sum())
        return range(first, first + int(lengths[lane])), turn * batch_size + within_batch

    def validation(self) -> Sampler:
        return self.model_copy(update={"shuffle": False})
