"""Draws from the datasets of a mix in fixed shares, while each goes through passes of its own.

If the sampler cuts its passes into plain batches, every batch has clips of every dataset. If it composes its batches
itself, as buckets and blocks do, the datasets take turns giving a whole batch.
"""

import sys
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from tabulate import tabulate

from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.turns import Part, Turns
from pipeline.seeding import Ints, derive, mix


class InShares(Sampler):
    within: Sampler  # the sampler that draws within each dataset
    shares: list[float]

    def order(self, pool: Pool) -> Order:
        assert pool.catalog is not None and pool.items is not None
        members = {}
        for name, items in pool.catalog.parts().items():
            members[name] = np.flatnonzero((items.start <= pool.items) & (pool.items < items.stop))
            if not len(members[name]):
                raise UserError(f'Every item of "{name}" is shorter than the clip. Shorten it, or change clip.short.')
        if self.within.keeps_shares:
            return self.within.order(replace(pool, shares=list(zip(members.values(), self.shares))))
        parts = {}
        for number, (name, part_members) in enumerate(members.items()):
            parts[name] = Part(
                part_members, self.within.order(pool.part(part_members, f"part {number}", pool.batch_size))
            )
        if any(part.order.lanes for part in parts.values()):
            raise UserError(
                "sampler=lanes goes through every item once a pass, and cannot keep to shares. Set data.weights=null."
            )
        if all(part.order.cuts_plain_batches for part in parts.values()):
            return SharedBatches(self, pool, parts)
        return WholeBatches(self, pool, parts)

    def start_counts(self, catalog: Catalog, clip: Clip) -> Ints:
        return self.within.start_counts(catalog, clip)

    def columns(self) -> list[str]:
        return self.within.columns()

    def validation(self) -> Sampler:
        return self.within.validation()


class Dealer:
    """Assigns the positions of an endless sequence to parts in fixed shares. Any position can be looked up directly.

    Of the first n positions, the first part gets n times its share, rounded down. The second part gets its share of the
    rest, and so on.
    """

    def __init__(self, shares: Sequence[float]) -> None:
        exact = [Fraction(share).limit_denominator(10**9) or Fraction(share) for share in shares]
        self.of_the_rest = [share / sum(exact[number:]) for number, share in enumerate(exact)]

    def dealt(self, count: int) -> list[int]:
        counts = []
        for share in self.of_the_rest:
            counts.append(count * share.numerator // share.denominator)
            count -= counts[-1]
        return counts

    def owner(self, place: int) -> tuple[int, int]:
        """Returns the part that gets this position, and how many positions that part got before it."""
        before = self.dealt(place)
        after = self.dealt(place + 1)
        number = next(number for number in range(len(before)) if after[number] > before[number])
        return number, before[number]

    def place(self, number: int, own_place: int) -> int:
        """Returns where a part's n-th position lies in the whole sequence. This is the inverse of `owner`."""
        return bisect_right(range(sys.maxsize), own_place, key=lambda place: self.dealt(place + 1)[number])


class SharedBatches(Order):
    """Mixes the datasets within every batch, in their shares to within about one clip.

    A pass has as many clips as one pass of every dataset together.
    """

    def __init__(self, sampler: InShares, pool: Pool, parts: dict[str, Part]) -> None:
        super().__init__(sampler, pool, pass_size=sum(order.pass_size for _, order in parts.values()))
        self.parts = list(parts.values())
        self.dealer = Dealer(sampler.shares)
        self.unit = sampler.within.inseparable_clips
        self.description = _describe(parts, sampler.shares)

    def draw(self, step: int) -> tuple[Ints, Ints]:
        begins = self.dealer.dealt(self.clips_before(step) // self.unit)
        ends = self.dealer.dealt(self.clips_before(step + 1) // self.unit)
        batch_size = self.pool.batch_size
        drawn = []
        for number, (members, order) in enumerate(self.parts):
            at = begins[number] * self.unit
            end = ends[number] * self.unit
            while at < end:  # a call to a sampler must stay within one of that sampler's batches
                own_pass, position = divmod(at, order.pass_size)
                count = min(end - at, order.pass_size - position, batch_size - position % batch_size)
                items, starts = order.sampler.draw(order.pool, own_pass, position + np.arange(count))
                drawn.append((members[items], starts, np.full(count, number)))
                at += count
        items, starts, owners = map(np.concatenate, zip(*drawn))
        # The parts' slots are shuffled, or each rank would always get the same part. Each part keeps its own order.
        keys = mix(derive(self.pool.seed, "parts", step), np.arange(len(items)) // self.unit)
        slots = np.argsort(owners[np.argsort(keys, kind="stable")], kind="stable")
        line = np.argsort(slots)
        return items[line], starts[line]

    def stand_in(self, step: int, number: int) -> int:
        """Picks the replacement's dataset in proportion to the shares."""
        owner, own_number = self.dealer.owner(number)
        members = self.parts[owner].members
        return int(members[own_number % len(members)])

    def describe(self) -> str:
        return self.description


class WholeBatches(Turns):
    """Takes each batch from one dataset. The shares count clips, so a dataset with smaller batches gets more steps."""

    def __init__(self, sampler: InShares, pool: Pool, parts: dict[str, Part]) -> None:
        clips = 0
        step_shares = []
        for (name, (_, order)), share in zip(parts.items(), sampler.shares):
            own_clips = sum(map(order.batch_length, range(order.steps_per_pass)))
            if not own_clips:
                raise UserError(f'drop_last leaves "{name}" no batch. Set drop_last=false, or lower batch_size.')
            clips += own_clips
            step_shares.append(share / sum(sampler.shares) * order.steps_per_pass / own_clips)
        steps = max(1, round(clips * sum(step_shares)))
        super().__init__(sampler, pool, list(parts.values()), pass_size=clips, steps_per_pass=steps)
        self.departures = [f"{name}: {note}" for name, part in parts.items() for note in part.order.departures]
        self.dealer = Dealer(step_shares)
        self.description = _describe(parts, sampler.shares)

    def turn(self, step: int) -> tuple[int, int]:
        return self.dealer.owner(step)

    def steps_of_largest_batches(self) -> list[int]:
        orders = [order for _, order in self.parts]
        return [
            self.dealer.place(number, step)
            for number, order in enumerate(orders)
            for step in order.steps_of_largest_batches()
        ]

    def reuse_until(self, step: int) -> int:
        number, own_step = self.turn(step)
        return self.dealer.place(number, self.parts[number].order.reuse_until(own_step))

    def describe(self) -> str:
        return self.description


def _describe(parts: dict[str, Part], shares: Sequence[float]) -> str:
    clips = sum(order.pass_size for _, order in parts.values())
    rows = []
    own_texts = []
    for (name, (members, order)), share in zip(parts.items(), np.divide(shares, sum(shares))):
        rows.append([name, len(members), f"{share:.1%}", f"{share * clips / order.pass_size:.2f}"])
        if text := order.describe():
            own_texts.append(f"{name}:\n{text}")
    header = ["dataset", "items", "share", "its own passes in a pass"]
    return "\n\n".join([tabulate(rows, header, disable_numparse=True, colalign=["left", *["right"] * 3]), *own_texts])
