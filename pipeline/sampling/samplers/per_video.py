"""`sampler=per_video`."""

import numpy as np
from pydantic import PositiveInt

from pipeline.errors import UserError
from pipeline.sampling.blocks import Blocks
from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.weights import Weighing, WeightedOrder
from pipeline.seeding import Ints, derive, mix, shuffled


class PerVideo(Sampler):
    """Draws the same number of new clips from every item in each pass. A pass is several rounds over all items."""

    draws_items = True

    clips_per_video: PositiveInt = 4  # the clips of each item in a pass; with weights, their average
    # This many clips of an item go into the same batch, and are decoded together. It must divide `clips_per_video` and
    # `batch_size`. Weights are then met to within this many clips.
    clips_together: PositiveInt = 1
    # A pass works through the items in blocks of this many, and takes all of a block's clips before the next block.
    # Each pass draws new blocks, which are rounded up to whole batches. With buckets, each bucket has its share of
    # every block, also rounded up. With weights or balanced classes, a pass has the same clips as without blocks. A
    # block is then as many clips as this many items give on average, and most items stay in one block and on one rank.
    # If epochs are shorter than a pass, the first epoch after each change of weights does not use blocks.
    block: PositiveInt | None = None
    column: str | None = None  # the column of your table with each item's initial weight; training may change it

    @property
    def sections(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("most_drawn",) if self.item_weighing().adjustable else ()

    @property
    def keeps_shares(self) -> bool:  # type: ignore[override]
        return self.by_weight

    @property
    def inseparable_clips(self) -> int:
        return self.clips_together

    @property
    def equal_classes(self) -> bool:
        return False

    @property
    def by_weight(self) -> bool:
        """Whether the items come in proportion to weights, rather than in rounds."""
        return self.item_weighing().adjustable

    def item_weighing(self) -> Weighing:
        is_weighted = self.weighted or bool(self.column)
        return Weighing(is_weighted, self.column, self.equal_classes, self.block, self.clips_together)

    def columns(self) -> list[str]:
        return [self.column] if self.column else []

    def order(self, pool: Pool) -> Order:
        if self.by_weight:
            return WeightedOrder(self, pool)
        return Blocks(self, pool) if self.block else super().order(pool)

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
        """Returns three arrays with a value for each position.

        They are its round, counted over the whole run; which of the `choices` that round's shuffle puts there; and its
        place in its group of `clips_together` clips.
        """
        groups, members = np.divmod(pass_number * self.size(pool) + positions, self.clips_together)
        rounds, turns = np.divmod(groups, choices)
        return rounds, shuffled(turns, choices, mix(derive(pool.seed, "order"), rounds)), members
