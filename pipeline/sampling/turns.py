"""An order in which several orders take turns. Each has some of the items, and gives whole batches."""

from typing import NamedTuple

from pipeline.sampling.order import BatchShape, Order, Passes
from pipeline.sampling.pool import Pool
from pipeline.seeding import Ints


class Part(NamedTuple):
    members: Ints  # places in the whole pool
    order: Order  # the order of just those members


class Turns(Order):
    regular = False

    def __init__(self, sampler: Passes, pool: Pool, parts: list[Part], *, pass_size: int, steps_per_pass: int) -> None:
        super().__init__(sampler, pool, pass_size=pass_size, steps_per_pass=steps_per_pass)
        self.parts = parts

    def turn(self, step: int) -> tuple[int, int]:
        """Returns the part that gives this step's batch, and how many batches that part gave before."""
        raise NotImplementedError

    def batch_length(self, step: int) -> int:
        number, own_step = self.turn(step)
        return self.parts[number].order.batch_length(own_step)

    def draw(self, step: int) -> tuple[Ints, Ints]:
        number, own_step = self.turn(step)
        items, starts = self.parts[number].order.draw(own_step)
        return self.parts[number].members[items], starts

    def shape(self, step: int) -> BatchShape:
        number, own_step = self.turn(step)
        return self.parts[number].order.shape(own_step)

    def stand_in(self, step: int, number: int) -> int:
        """Picks a replacement from the same part 7 times in 8. Not always, because a small part may be all damaged."""
        number, eighth = divmod(number, 8)
        if eighth == 0:
            return super().stand_in(step, number)
        owner, own_step = self.turn(step)
        members, order = self.parts[owner]
        return int(members[order.stand_in(own_step, number)])
