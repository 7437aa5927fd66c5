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
    """`clips_per_video` new clips of every item in every pass. A pass is several rounds over all items."""

    draws_items = True

    clips_per_video: PositiveInt = 4  # with weights, on average
    clips_together: PositiveInt = 1
    block: PositiveInt | None = None  # items that give all their clips of a pass before the next ones give any
    column: str | None = None  # with each item's first weight

    @property
    def sections(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("most_drawn",) if self.weighing().adjustable else ()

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
        return self.weighing().adjustable

    def weighing(self) -> Weighing:
        adjustable = self.weighted or bool(self.column)
        return Weighing(adjustable, self.column, self.equal_classes, self.block, self.clips_together)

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
        """Each position's round (counted over the run), its pick in that round's shuffle, and its place in a group."""
        groups, members = np.divmod(pass_number * self.size(pool) + positions, self.clips_together)
        rounds, turns = np.divmod(groups, choices)
        return rounds, shuffled(turns, choices, mix(derive(pool.seed, "order"), rounds)), members
