"""`sampler=lanes`, for models that remember an item's earlier clips.

Items with 4, 3, 2 and 1 clips in two lanes give a pass of five steps, such as:

    slot 0   D A A A A
    slot 1   B B B C C

The longest items are placed first, each in the lane that is shortest so far. Every pass then swaps items with equally
many clips at random, and shuffles each lane. So the lanes keep their lengths, and the longest come first.
"""

import heapq
from typing import NamedTuple

import numpy as np

from pipeline.errors import UserError
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.sliding import clip_frames
from pipeline.seeding import Ints, derive, mix


class Lanes(Sampler):
    """Each slot goes through one item's clips in order, under one crop, and then takes another item. A pass has every
    item once, and its last batches shrink as the lanes end. Clips follow one another from an item's first frame, and a
    rest that is shorter than a clip is left out. A batch also has `is_first` and `slot`.
    """

    validating: bool = False  # set for validation, whose passes are all alike

    def order(self, pool: Pool) -> Order:
        if self.validating and pool.steps_per_epoch:
            raise UserError("sampler=lanes validates on whole items. Set val_steps_per_epoch=null.")
        return LaneOrder(self, pool)

    def validation(self) -> Sampler:
        return Lanes(validating=True)


class _Pass(NamedTuple):
    number: int
    items: Ints  # lane after lane
    begins: Ints  # where each begins, if the lanes' clips are laid end to end


class LaneOrder(Order):
    regular = False

    def __init__(self, sampler: Lanes, pool: Pool) -> None:
        if not isinstance(pool.clip, Dense) or not pool.clip.is_dense:
            raise UserError("sampler=lanes needs clips that can follow one another. Use clip=dense.")
        assert pool.catalog is not None and pool.items is not None
        spans = np.rint(clip_frames(pool.catalog, pool.items, pool.clip)).clip(min=1).astype(np.int64)
        self.spans = np.broadcast_to(spans, len(pool))  # the frames from one clip's start to the next
        self.counts = (pool.start_counts - 1) // self.spans + 1
        self.lanes = min(pool.batch_size, len(pool))
        self.validating = sampler.validating

        lanes = [(0, lane) for lane in range(self.lanes)]
        chosen = []
        for count in np.sort(self.counts)[::-1].tolist():
            length, lane = lanes[0]
            heapq.heapreplace(lanes, (length + count, lane))
            chosen.append(lane)
        lengths, numbers = np.array(sorted(lanes, reverse=True)).T
        self.lengths = lengths
        self.lane_of = np.argsort(numbers)[chosen]  # for the items from the longest to the shortest
        self.latest: _Pass | None = None
        steps = int(lengths[-1] if pool.drop_last else lengths[0])
        super().__init__(sampler, pool, pass_size=int(lengths.sum()), steps_per_pass=steps)

    def _pass(self, step: int) -> _Pass:
        number = 0 if self.validating else step // self.steps_per_pass
        latest = self.latest
        if not latest or latest.number != number:
            seed = derive("lanes") if self.validating else derive(self.pool.seed, "lanes", number)
            places = np.arange(len(self.pool))
            by_length = np.lexsort((mix(derive(seed, "ties"), places), -self.counts))
            items = by_length[np.lexsort((mix(derive(seed, "turns"), places), self.lane_of))]
            self.latest = latest = _Pass(number, items, self.counts[items].cumsum() - self.counts[items])
        return latest

    def _places(self, step: int) -> tuple[_Pass, Ints, Ints]:
        """Returns the step's pass, each lane's place in its `items`, and how many clips of that item came before."""
        this_pass = self._pass(step)
        positions = (self.lengths.cumsum() - self.lengths)[: self.batch_length(step)] + step % self.steps_per_pass
        places = this_pass.begins.searchsorted(positions, side="right") - 1
        return this_pass, places, positions - this_pass.begins[places]

    def batch_length(self, step: int) -> int:
        return int((self.lengths > step % self.steps_per_pass).sum())

    def draw(self, step: int) -> tuple[Ints, Ints]:
        this_pass, places, earlier = self._places(step)
        items = this_pass.items[places]
        return items, earlier * self.spans[items]

    def visits(self, step: int) -> Ints:
        this_pass, places, _ = self._places(step)
        return this_pass.number * len(self.pool) + places
