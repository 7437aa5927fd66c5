"""What a sampler draws from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.seeding import Ints, derive, mix

GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Pool:
    """The items that a sampler draws from, numbered from 0 to `len(pool) - 1`."""

    start_counts: Ints  # item i has the starts 0 to `start_counts[i] - 1`
    labels: Ints  # each item's class number, or -1
    batch_size: int  # the clips of a step, on all ranks together
    seed: int  # all of a sampler's randomness must come from this and from the pass's number
    catalog: Catalog | None = None  # the split, for a sampler that needs paths, lengths or columns
    items: Ints | None = None  # each item's number in the catalog
    clip: Clip | None = None
    drop_last: bool = False
    steps_per_epoch: int | None = None  # None means that an epoch is one pass
    shares: Sequence[tuple[Ints, float]] = ()  # in a mix: each dataset's items, and its share of the clips

    def __len__(self) -> int:
        return len(self.labels)

    def steps_for(self, clips: int, batch_size: int) -> int:
        return clips // batch_size if self.drop_last else -(-clips // batch_size)

    def part(self, members: Ints, name: str, batch_size: int) -> "Pool":
        """Returns a pool of only these members, with a seed of its own."""
        return replace(
            self,
            start_counts=self.start_counts[members],
            labels=self.labels[members],
            items=None if self.items is None else self.items[members],
            batch_size=batch_size,
            seed=derive(self.seed, name),
        )

    @cached_property
    def by_class(self) -> tuple[Ints, Ints, Ints]:
        """The items sorted by class, the position at which each class begins among them, and each class's size."""
        order = np.argsort(self.labels, kind="stable")
        _, begins, sizes = np.unique(self.labels[order], return_index=True, return_counts=True)
        return order, begins, sizes

    def walk(self, items: Ints, draws: Ints) -> Ints:
        """Returns the start of each item's n-th clip, where `draws` gives n.

        An item uses all of its starts before it repeats one.

        With 240 starts the stride is 149, the first number from 240 / 1.618 on that shares no factor with 240.
        """
        counts = self.start_counts[items]
        strides = np.rint(counts / GOLDEN_RATIO).astype(np.int64)
        while (shared := np.gcd(strides, counts) > 1).any():
            strides += shared
        return (mix(derive(self.seed, "walk"), items) % counts + draws % counts * strides) % counts
