"""Weighted sampling with buckets: a step draws a bucket by weight, and then draws its items from that bucket."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from tabulate import tabulate

from pipeline.sampling.catch_up import CatchUp, fair_counts
from pipeline.sampling.order import BatchShape
from pipeline.sampling.pool import Pool
from pipeline.sampling.strided_starts import Draws, StridedStarts
from pipeline.sampling.weights import Phase, WeighsItems, WeightedOrder
from pipeline.seeding import Ints, derive


class Bucket(NamedTuple):
    members: Ints  # places in the whole pool
    shape: BatchShape
    batch_size: int


class BucketDraws:
    """A sequence in which each position is a whole batch. `turns` picks its bucket, and `item_draws` its items."""

    def __init__(self, buckets: list[Bucket], together: int, turns: Draws, item_draws: dict[int, Draws]) -> None:
        self.members = [bucket.members for bucket in buckets]
        self.widths = [bucket.batch_size // together for bucket in buckets]  # the draws in a batch
        self.turns = turns
        self.item_draws = item_draws  # only for the buckets whose weight is above 0
        self.seed = turns.seed

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        buckets, turns = self.turns.draw(begin, end)  # `begin` to `end` is a single position
        bucket = int(buckets[0])
        turn = int(turns[0])
        items, earlier = self.item_draws[bucket].draw(turn * self.widths[bucket], (turn + 1) * self.widths[bucket])
        return self.members[bucket][items], earlier

    def counts(self, end: int) -> Ints:
        counts = np.zeros(sum(map(len, self.members)), np.int64)
        turns = self.turns.counts(end).tolist()
        for bucket, draws in self.item_draws.items():
            counts[self.members[bucket]] = draws.counts(turns[bucket] * self.widths[bucket])
        return counts

    def item_at(self, number: int) -> int:
        return self.item_in(self.turns.item_at(number), derive(number))

    def item_in(self, bucket: int, number: int) -> int:
        return int(self.members[bucket][self.item_draws[bucket].item_at(number)])


class WeightedBuckets(WeightedOrder):
    """Draws full batches from weighted buckets. A pass has as many steps as it would with equal weights.

    A bucket may get no step until the weights change. To size buffers anyway, step -1 - n stands for bucket n.
    """

    def __init__(self, sampler: WeighsItems, pool: Pool, buckets: list[Bucket]) -> None:
        clips_per_item = sampler.size(pool) / len(pool)
        steps = sum(len(bucket.members) * clips_per_item / bucket.batch_size for bucket in buckets)
        super().__init__(sampler, pool, steps_per_pass=StridedStarts.pass_size(max(round(steps), 1)))
        self.buckets = buckets

    def batch_length(self, step: int) -> int:
        return self.buckets[self._bucket_at(step)].batch_size

    def shape(self, step: int) -> BatchShape:
        return self.buckets[self._bucket_at(step)].shape

    def steps_of_largest_batches(self) -> list[int]:
        return [-1 - number for number in range(len(self.buckets))]

    def stand_in(self, step: int, number: int) -> int:
        """Picks a replacement from the same bucket 7 times in 8. Not always, because a small one may be all damaged."""
        if step < 0:
            return int(self.buckets[self._bucket_at(step)].members[0])
        number, eighth = divmod(number, 8)
        _, draws = self._phase_at(step // self.steps_per_epoch)
        return draws.item_in(self._bucket_at(step), number) if eighth else draws.item_at(number)

    def describe(self) -> str:
        weights = self._step_weights(self.first_phase.weights)
        return describe_buckets(self.buckets, fair_counts(weights, self.steps_per_pass).round(1).tolist())

    def _bucket_at(self, step: int) -> int:
        if step < 0:
            return -1 - step
        phase, draws = self._phase_at(step // self.steps_per_epoch)
        place = self._place(phase, step)
        buckets, _ = draws.turns.draw(place, place + 1)
        return int(buckets[0])

    def _phase_at(self, epoch: int) -> tuple[Phase, BucketDraws]:
        return cast(tuple[Phase, BucketDraws], super()._phase_at(epoch))

    def _place(self, phase: Phase, step: int) -> int:
        return step - phase.epoch * self.steps_per_epoch

    def _step_weights(self, weights: np.ndarray) -> np.ndarray:
        """Returns each bucket's weight in steps. Item weights count clips, so smaller batches mean more steps."""
        return self._in_batches(weights / weights.max())

    def _in_batches(self, draws: np.ndarray) -> np.ndarray:
        """Returns how many batches each bucket fills, given the number of draws of each item."""
        sums = [math.fsum(draws[bucket.members]) for bucket in self.buckets]  # `fsum` is the same on every machine
        return np.array(sums) * self.together / [bucket.batch_size for bucket in self.buckets]

    def _draws(self, phase: Phase) -> Draws:
        seed = derive(self.pool.seed, "weights", phase.epoch)
        step_weights = self._step_weights(phase.weights)
        turns: Draws = StridedStarts(step_weights, self.steps_per_pass, seed)
        catching_up = self._catch_up_length(phase)
        if catching_up:
            turns = CatchUp(turns, step_weights, self._in_batches(phase.owed), catching_up, self.pool.seed)
        first_batches = turns.counts(catching_up).tolist()
        batches = fair_counts(step_weights, self.steps_per_pass)

        item_draws = {}
        for number in np.flatnonzero(step_weights).tolist():
            members, _, batch_size = self.buckets[number]
            weights = phase.weights[members]
            clips = max(round(batches[number]), 1) * batch_size
            item_draws[number] = self._by_weight(weights, clips, batch_size, derive(seed, "bucket", number))
            if length := first_batches[number] * batch_size // self.together:
                # `turns` repays the bucket's total deficit, so only the differences between its items remain.
                owed = phase.owed[members] - fair_counts(weights, math.fsum(phase.owed[members]))
                item_draws[number] = CatchUp(
                    item_draws[number], weights, owed, length, derive(self.pool.seed, "bucket", number)
                )
        return BucketDraws(self.buckets, self.together, turns, item_draws)


def describe_buckets(buckets: list[Bucket], steps: Sequence[float]) -> str:
    rows = []
    for (members, shape, batch_size), count in zip(buckets, steps):
        sides = "{} x {}".format(*shape.size) if shape.size else "as they are"
        rows.append([sides, shape.clip and shape.clip.longest, len(members), batch_size, count])
    return tabulate(rows, ["bucket: height x width", "frames", "items", "batch size", "steps a pass"])
