"""Weights where a batch must come from one bucket: a step draws its bucket by weight, and then that bucket's items."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from tabulate import tabulate

from pipeline.sampling.catch_up import CatchUp, fair_counts
from pipeline.sampling.order import Shape
from pipeline.sampling.pool import Pool
from pipeline.sampling.strided_starts import Draws, StridedStarts
from pipeline.sampling.weights import Phase, WeighsItems, WeightedOrder
from pipeline.seeding import Ints, derive


class Bucket(NamedTuple):
    members: Ints  # places in the whole pool
    shape: Shape
    batch_size: int


class BucketDraws:
    """Draws in which each place is a whole batch. `turns` gives its bucket, and that bucket's `own` its items."""

    def __init__(self, buckets: list[Bucket], together: int, turns: Draws, own: dict[int, Draws]) -> None:
        self.members = [bucket.members for bucket in buckets]
        self.widths = [bucket.batch_size // together for bucket in buckets]  # the draws in a batch
        self.turns = turns
        self.own = own  # of the buckets that have any weight
        self.seed = turns.seed

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        buckets, turns = self.turns.draw(begin, end)  # of one place
        bucket = int(buckets[0])
        turn = int(turns[0])
        items, earlier = self.own[bucket].draw(turn * self.widths[bucket], (turn + 1) * self.widths[bucket])
        return self.members[bucket][items], earlier

    def counts(self, end: int) -> Ints:
        counts = np.zeros(sum(map(len, self.members)), np.int64)
        turns = self.turns.counts(end).tolist()
        for bucket, draws in self.own.items():
            counts[self.members[bucket]] = draws.counts(turns[bucket] * self.widths[bucket])
        return counts

    def item_at(self, number: int) -> int:
        return self.item_in(self.turns.item_at(number), derive(number))

    def item_in(self, bucket: int, number: int) -> int:
        return int(self.members[bucket][self.own[bucket].item_at(number)])


class WeightedBuckets(WeightedOrder):
    """Every batch is full, and a pass keeps the number of steps that equal weights would give it.

    A bucket may have no step until the weights change, so step -1 - n is an example of bucket n, for working out sizes.
    """

    def __init__(self, sampler: WeighsItems, pool: Pool, buckets: list[Bucket]) -> None:
        clips_per_item = sampler.size(pool) / len(pool)
        steps = sum(len(bucket.members) * clips_per_item / bucket.batch_size for bucket in buckets)
        super().__init__(sampler, pool, steps_per_pass=StridedStarts.pass_size(max(round(steps), 1)))
        self.buckets = buckets

    def batch_length(self, step: int) -> int:
        return self.buckets[self._bucket_at(step)].batch_size

    def shape(self, step: int) -> Shape:
        return self.buckets[self._bucket_at(step)].shape

    def largest_steps(self) -> list[int]:
        return [-1 - number for number in range(len(self.buckets))]

    def stand_in(self, step: int, number: int) -> int:
        """Seven times in eight it is from the same bucket. Not always, because all of a small one may be damaged."""
        if step < 0:
            return int(self.buckets[self._bucket_at(step)].members[0])
        number, eighth = divmod(number, 8)
        _, draws = self._in_force(step // self.steps_per_epoch)
        return draws.item_in(self._bucket_at(step), number) if eighth else draws.item_at(number)

    def describe(self) -> str:
        weights = self._step_weights(self.first_phase.weights)
        return describe_buckets(self.buckets, fair_counts(weights, self.steps_per_pass).round(1).tolist())

    def _bucket_at(self, step: int) -> int:
        if step < 0:
            return -1 - step
        phase, draws = self._in_force(step // self.steps_per_epoch)
        place = self._place(phase, step)
        buckets, _ = draws.turns.draw(place, place + 1)
        return int(buckets[0])

    def _in_force(self, epoch: int) -> tuple[Phase, BucketDraws]:
        return cast(tuple[Phase, BucketDraws], super()._in_force(epoch))

    def _place(self, phase: Phase, step: int) -> int:
        return step - phase.epoch * self.steps_per_epoch

    def _step_weights(self, weights: np.ndarray) -> np.ndarray:
        """The items' weights are for clips, so a bucket with smaller batches gets more of the steps."""
        return self._in_batches(weights / weights.max())

    def _in_batches(self, draws: np.ndarray) -> np.ndarray:
        """For each bucket, the batches that these draws of its items fill."""
        sums = [math.fsum(draws[bucket.members]) for bucket in self.buckets]  # which is the same on every machine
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

        own = {}
        for number in np.flatnonzero(step_weights).tolist():
            members, _, batch_size = self.buckets[number]
            weights = phase.weights[members]
            clips = max(round(batches[number]), 1) * batch_size
            own[number] = self._by_weight(weights, clips, batch_size, derive(seed, "bucket", number))
            if length := first_batches[number] * batch_size // self.together:
                # What the bucket is owed as a whole has gone into its turns.
                owed = phase.owed[members] - fair_counts(weights, math.fsum(phase.owed[members]))
                own[number] = CatchUp(own[number], weights, owed, length, derive(self.pool.seed, "bucket", number))
        return BucketDraws(self.buckets, self.together, turns, own)


def describe_buckets(buckets: list[Bucket], steps: Sequence[float]) -> str:
    rows = []
    for (members, shape, batch_size), count in zip(buckets, steps):
        sides = "{} x {}".format(*shape.size) if shape.size else "as they are"
        rows.append([sides, shape.clip and shape.clip.longest, len(members), batch_size, count])
    return tabulate(rows, ["bucket: height x width", "frames", "items", "batch size", "steps a pass"])
