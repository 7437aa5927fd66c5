"""Samplers that go item by item.

A sampler has no state. It answers "which item and start lie at these positions of pass n?", at the same cost
for any n, so a worker, a resumed run and a replay all get the same answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pipeline.errors import UserError
from pipeline.plans import NO_LABEL
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.order import Order
from pipeline.seeding import Ints, derive, mix, shuffled
from pipeline.settings import Settings

GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Pool:
    """What a sampler draws from: item i has `labels[i]`, and starts 0 to `start_counts[i] - 1`."""

    start_counts: Ints
    labels: Ints
    batch_size: int
    seed: int
    catalog: Catalog | None = None  # for a sampler that needs to know more
    items: Ints | None = None  # each item's number in the catalog
    clip: Clip | None = None
    drop_last: bool = False
    steps_per_epoch: int | None = None  # None is a pass
    shares: Sequence[tuple[Ints, float]] = ()  # in a mix: each dataset's items, and its share of the clips

    def __len__(self) -> int:
        return len(self.labels)

    def steps_for(self, clips: int, batch_size: int) -> int:
        return clips // batch_size if self.drop_last else -(-clips // batch_size)

    def part(self, members: Ints, name: str, batch_size: int) -> "Pool":
        """Some of the items, with a seed of their own."""
        arrays = {"start_counts": self.start_counts[members], "labels": self.labels[members]}
        items = None if self.items is None else self.items[members]
        return replace(self, **arrays, items=items, batch_size=batch_size, seed=derive(self.seed, name))  # type: ignore[arg-type]

    @cached_property
    def by_class(self) -> tuple[Ints, Ints, Ints]:
        """The items sorted by class, where each class begins among them, and its size."""
        order = np.argsort(self.labels, kind="stable")
        _, begins, sizes = np.unique(self.labels[order], return_index=True, return_counts=True)
        return order, begins, sizes

    def walk(self, items: Ints, draws: Ints) -> Ints:
        """The start of each item's n-th clip. It visits all of an item's starts before any comes again.

        With 240 starts the stride is 149, the first number from 240 / 1.618 on that shares no factor with 240.
        """
        counts = self.start_counts[items]
        strides = np.rint(counts / GOLDEN_RATIO).astype(np.int64)
        while (shared := np.gcd(strides, counts) > 1).any():
            strides += shared
        return (mix(derive(self.seed, "walk"), items) % counts + draws % counts * strides) % counts


class Sampler(Settings):
    """A subclass has `size` and `draw`. One whose batches differ in size or shape has an `order` instead."""

    sections: ClassVar[tuple[str, ...]] = ()  # of the report, as for a task
    keeps_shares: ClassVar[bool] = False  # whether it meets `pool.shares`. Otherwise each dataset gets its own order.

    val_clips_per_video: PositiveInt = 1

    def size(self, pool: Pool) -> int:
        """The number of clips in a pass."""
        raise NotImplementedError

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        """The item and the start at each of these positions of a pass, which are those of one batch."""
        raise NotImplementedError

    def order(self, pool: Pool) -> Order:
        return Order(self, pool)

    def fitted(self, size: tuple[int, int] | None) -> "Sampler":
        """For a sampler that goes by the collate function's height and width, if that has any."""
        return self

    def start_counts(self, catalog: Catalog, clip: Clip) -> Ints:
        return clip.start_counts(catalog)

    def columns(self) -> list[str]:
        """The table's columns that it needs in the catalog."""
        return []

    def validation(self) -> "Sampler":
        return Views(views=self.val_clips_per_video)

    def validation_clip(self, clip: Clip) -> Clip:
        return clip.validation()

    def with_views(self, views: int, repeats: int) -> "Sampler | None":
        """For `clipline evaluate`: so many clips of each item, each so many times. None if it has its own way."""
        return None


class PerVideo(Sampler):
    """`clips_per_video` new clips of every item in every pass. A pass is several rounds over all items."""

    clips_per_video: PositiveInt = 4
    clips_together: PositiveInt = 1
    block: PositiveInt | None = None  # items that give all their clips of a pass before the next ones give any

    def order(self, pool: Pool) -> Order:
        if not self.block:
            return super().order(pool)
        from pipeline.sampling.blocks import Blocks

        return Blocks(self, pool)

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


class Balanced(PerVideo):
    """Equal classes, in a pass about as long as `PerVideo`'s. A class uses all its items before any comes again."""

    block: None = None

    def size(self, pool: Pool) -> int:
        order, _, sizes = pool.by_class
        if pool.labels[order[0]] == NO_LABEL:
            raise UserError("sampler=balanced needs labels, and these items have none. Use sampler=per_video.")
        round_size = len(sizes) * self.clips_together
        return -(-super().size(pool) // round_size) * round_size

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        order, begins, sizes = pool.by_class
        rounds, classes, members = self._rounds(pool, pass_number, positions, len(sizes))
        cycles, turns = np.divmod(rounds, sizes[classes])
        seeds = mix(mix(derive(pool.seed, "class"), classes), cycles)
        items = order[begins[classes] + shuffled(turns, sizes[classes], seeds)]
        return items, pool.walk(items, cycles * self.clips_together + members)


class Views(Sampler):
    """The same evenly spread clips of every item. Each comes `repeats` times, once for each crop.

    The items have a fixed, mixed order, so that a part of a pass is not just the first few classes.
    """

    views: PositiveInt = 1
    repeats: PositiveInt = 1

    def size(self, pool: Pool) -> int:
        return len(pool) * self.views * self.repeats

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        turns, views = np.divmod(positions // self.repeats, self.views)
        items = shuffled(turns, len(pool), derive("views"))
        last = pool.start_counts[items] - 1
        return items, last // 2 if self.views == 1 else last * views // (self.views - 1)

    def with_views(self, views: int, repeats: int) -> Sampler | None:
        return Views(views=views, repeats=repeats)
