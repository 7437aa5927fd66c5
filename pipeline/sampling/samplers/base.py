"""The base class of samplers, and the fixed views that validation takes.

A sampler has no state. It answers "which item and start lie at these positions of pass n?", at the same cost for any n,
so a worker, a resumed run and a replay all get the same answer.
"""

import inspect
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveInt, model_validator

from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.seeding import Ints, derive, shuffled
from pipeline.settings import Settings

ITEM_KEYS = ("weighted", "column", "block", "clips_together")  # keys only for samplers that draw items


class Sampler(Settings):
    """Says which item and start lie at given positions of a pass. A subclass has `size` and `draw`, and no state."""

    sections: ClassVar[tuple[str, ...]] = ()  # the sections that it adds to the report, as a task does
    # Whether it honours `pool.shares`. If not, each dataset of a mix gets its own order.
    keeps_shares: ClassVar[bool] = False
    draws_items: ClassVar[bool] = False  # whether it draws items rather than starts. Weights and blocks need that.

    # Validation takes this many fixed, evenly spread clips of each item. `stream` and `by_time` ignore it.
    val_clips_per_video: PositiveInt = 1
    # Whether training may set the items' weights; `all_windows`, `stream` and `by_time` refuse it.
    weighted: bool = False

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_for_items(cls, given: Any) -> Any:
        if cls.draws_items or not isinstance(given, dict):
            return given
        for key in ITEM_KEYS:
            is_own = any(key in inspect.get_annotations(base) for base in cls.__mro__ if base is not Sampler)
            if given.get(key) and not is_own:
                raise ValueError(
                    f"the key {key} does not work with this choice, which draws starts and not items. "
                    "Use sampler=per_video, weighted, balanced or buckets"
                )
        return given

    @property
    def inseparable_clips(self) -> int:
        """The number of successive clips that must stay in one batch."""
        return 1

    def size(self, pool: Pool) -> int:
        """Returns the number of clips in a pass."""
        raise NotImplementedError

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        """Returns the item and the start at each of these positions of a pass. The positions belong to one batch."""
        raise NotImplementedError

    def order(self, pool: Pool) -> Order:
        """Returns the order that cuts passes into batches.

        A sampler whose batches differ in size or shape returns its own subclass of `Order`, as buckets.py does.
        """
        return Order(self, pool)

    def fitted(self, size: tuple[int, int] | None) -> "Sampler":
        """Returns the sampler adapted to the collate function's height and width. `size` is None if that has none."""
        return self

    def start_counts(self, catalog: Catalog, clip: Clip) -> Ints:
        return clip.start_counts(catalog)

    def columns(self) -> list[str]:
        """Returns the names of the table's columns that it reads from `pool.catalog.columns`."""
        return []

    def validation(self) -> "Sampler":
        return Views(views=self.val_clips_per_video)

    def validation_clip(self, clip: Clip) -> Clip:
        return clip.validation()

    def with_views(self, views: int, repeats: int) -> "Sampler | None":
        """Returns a sampler for `clipline evaluate` that takes `views` clips of each item, each `repeats` times.

        Returns None if this sampler chooses its clips in its own way.
        """
        return None


class Views(Sampler):
    """Takes the same evenly spread clips of every item in every pass. Each comes `repeats` times, once for each crop.

    The items have a fixed, shuffled order, so that a part of a pass is not just the first few classes.
    """

    views: PositiveInt = 1  # the clips of each item
    repeats: PositiveInt = 1  # how often each clip comes

    def size(self, pool: Pool) -> int:
        return len(pool) * self.views * self.repeats

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        turns, views = np.divmod(positions // self.repeats, self.views)
        items = shuffled(turns, len(pool), derive("views"))
        last = pool.start_counts[items] - 1
        return items, last // 2 if self.views == 1 else last * views // (self.views - 1)

    def with_views(self, views: int, repeats: int) -> Sampler | None:
        return Views(views=views, repeats=repeats)
