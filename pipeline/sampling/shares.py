"""Draws from the parts of a catalog in fixed shares, while each part goes through passes of its own.

Of the first n clips of the run, the first part has given n times its share, rounded down. The second has given its
share of the rest, and so on. So every batch has the shares to within a clip or so, and any step is found at once.
"""

from fractions import Fraction

import numpy as np

from pipeline.errors import UserError
from pipeline.sampling.order import Order
from pipeline.sampling.samplers import Pool, Sampler
from pipeline.seeding import Ints, derive, mix


class InShares(Sampler):
    within: Sampler  # for each part
    shares: list[float]

    def order(self, pool: Pool) -> Order:
        return SharesOrder(self, pool)


class SharesOrder(Order):
    """A pass has as many clips as the parts' own passes together."""

    def __init__(self, sampler: InShares, pool: Pool) -> None:
        assert pool.catalog is not None and pool.items is not None
        self.sampler, self.pool, self.parts = sampler, pool, list[tuple[Ints, Order]]()
        for name, items in pool.catalog.parts().items():
            members = np.flatnonzero((items.start <= pool.items) & (pool.items < items.stop))
            if not len(members):
                raise UserError(f'Every item of "{name}" is shorter than the clip. Shorten it, or change clip.short.')
            order = sampler.within.order(pool.part(members, f"part {name}", pool.batch_size))
            if type(order) is not Order:
                raise UserError(
                    "data.weights cannot be combined with buckets, blocks or sampler=weighted. Leave it out."
                )
            self.parts.append((members, order))
        shares = [Fraction(share).limit_denominator(10**9) or Fraction(share) for share in sampler.shares]
        self.of_the_rest = [share / sum(shares[number:]) for number, share in enumerate(shares)]
        self.unit = getattr(sampler.within, "clips_together", 1)  # clips that must stay in one batch
        self.pass_size = sum(order.pass_size for _, order in self.parts)
        self.steps_per_pass = pool.steps_for(self.pass_size, pool.batch_size)

    def _given(self, clips: int) -> list[int]:
        """How many of the run's first clips are each part's."""
        rest, counts = clips // self.unit, []
        for share in self.of_the_rest:
            counts.append(int(rest * share))
            rest -= counts[-1]
        return [count * self.unit for count in counts]

    def draw(self, step: int) -> tuple[Ints, Ints]:
        (pass_number, batch), batch_size = divmod(step, self.steps_per_pass), self.pool.batch_size
        begin = pass_number * min(self.pass_size, self.steps_per_pass * batch_size) + batch * batch_size
        drawn = []
        for (members, order), at, end in zip(
            self.parts, self._given(begin), self._given(begin + self.batch_length(step))
        ):
            while at < end:  # a sampler is asked for one of its own batches at a time, or a part of one
                own_pass, position = divmod(at, order.pass_size)
                count = min(end - at, order.pass_size - position, batch_size - position % batch_size)
                items, starts = order.sampler.draw(order.pool, own_pass, position + np.arange(count))
                drawn.append((members[items], starts, np.full(count, members[0])))
                at += count
        items, starts, owners = map(np.concatenate, zip(*drawn))
        # The parts' slots are shuffled, or each rank would always get the same part. Each part keeps its own order.
        keys = mix(derive(self.pool.seed, "parts", step), np.arange(len(items)) // self.unit)
        slots = np.argsort(owners[np.argsort(keys, kind="stable")], kind="stable")
        line = np.argsort(slots)
        return items[line], starts[line]
