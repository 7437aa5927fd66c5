"""What every sampler has, and the fixed views that validation takes.

A sampler has no state. It answers "which item and start lie at these positions of pass n?", at the same cost
for any n, so a worker, a resumed run and a replay all get the same answer.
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

ITEM_KEYS = ("weighted", "column", "block", "clips_together")  # of the samplers that draw items


class Sampler(Settings):
    """Says which item and start lie at given positions of a pass. A subclass has `size` and `draw`, and no state."""

    sections: ClassVar[tuple[str, ...]] = ()  # of the report, as for a task
    keeps_shares: ClassVar[bool] = False  # whether it meets `pool.shares`. Otherwise each dataset gets its own order.
    draws_items: ClassVar[bool] = False  # rather than starts. Only such a sampler can have weights and blocks.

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
            is_own = any(key in inspect.get_annotations(each) for each in cls.__mro__ if each is not Sampler)
            if given.get(key) and not is_own:
                raise ValueError(
                    f"the key {key} does not work with this choice, which draws starts and not items. "
                    "Use sampler=per_video, weighted, balanced or buckets"
                )
        return given

    @property
    def inseparable_clips(self) -> int:
        """So many successive clips must stay in one batch."""
        return 1

    def size(self, pool: Pool) -> int:
        """The number of clips in a pass."""
        raise NotImplementedError

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        """The item and the start at each of these positions of a pass, which are those of one batch."""
        raise NotImplementedError

    def order(self, pool: Pool) -> Order:
        """A sampler whose batches differ in size or shape returns a subclass of its own, as buckets.py does."""
        return Order(self, pool)

    def fitted(self, size: tuple[int, int] | None) -> "Sampler":
        """For a sampler that goes by the collate function's height and width, if that has any."""
        return self

    def start_counts(self, catalog: Catalog, clip: Clip) -> Ints:
        return clip.start_counts(catalog)

    def columns(self) -> list[str]:
        """The table's columns that it reads from `pool.catalog.columns`."""
        return []

    def validation(self) -> "Sampler":
        return Views(views=self.val_clips_per_video)

    def validation_clip(self, clip: Clip) -> Clip:
        return clip.validation()

    def with_views(self, views: int, repeats: int) -> "Sampler | None":
        """For `clipline evaluate`: so many clips of each item, each so many times. None if it has its own way."""
        return None


class Views(Sampler):
    """The same evenly spread clips of every item. Each comes `repeats` times, once for each crop.

    The items have a fixed, mixed order, so that a part of a pass is not just the first few classes.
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
