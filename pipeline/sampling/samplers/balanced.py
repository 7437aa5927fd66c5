"""`sampler=balanced`."""

import numpy as np

from pipeline.errors import UserError
from pipeline.plans import NO_LABEL
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.seeding import Ints, derive, mix, shuffled


class Balanced(PerVideo):
    """Draws the same number of clips from every class, in a pass about as long as a `per_video` pass.

    A class uses all its items before it repeats one. Weights divide a class's share among its items. In a mix, the
    classes are balanced within each dataset.
    """

    @property
    def equal_classes(self) -> bool:
        return True

    @property
    def by_weight(self) -> bool:
        return super().by_weight or bool(self.block)  # a round over all classes would not stay within a block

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
