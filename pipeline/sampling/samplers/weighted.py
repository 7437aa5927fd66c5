"""`sampler=weighted`."""

from pydantic import PositiveInt

from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.strided_starts import StridedStarts
from pipeline.sampling.weights import WeightedOrder


class Weighted(Sampler):
    sections = ("most_drawn",)
    keeps_shares = True

    clips_per_video: PositiveInt = 4  # on average
    column: str | None = None  # with each item's first weight

    def size(self, pool: Pool) -> int:
        return StridedStarts.pass_size(len(pool) * self.clips_per_video)

    def order(self, pool: Pool) -> Order:
        return WeightedOrder(self, pool)

    def columns(self) -> list[str]:
        return [self.column] if self.column else []
