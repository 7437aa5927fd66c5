"""`sampler.block` for weighted items: a pass keeps the same clips, but reorders them into blocks.

The pass's clips are lined up item by item, in a shuffled order of the items, and that line is cut into blocks. A block
is several batches. The line fills slot 0 of all of them, then slot 1, and so on. So an item mostly keeps its slot, and
therefore its rank.
"""

import numpy as np

from pipeline.sampling.strided_starts import Draws, cut_from
from pipeline.seeding import Ints, derive, mix, shuffled


class Regrouped:
    """Reorders the draws of `source` into blocks. A block has `rows` batches of `columns` draws each."""

    def __init__(self, source: Draws, pass_size: int, *, rows: int, columns: int) -> None:
        self.source = source
        self.seed = source.seed
        self.pass_size = pass_size
        self.rows = rows
        self.columns = columns
        self.latest: tuple[int, Ints, Ints] | None = None

    def draw(self, begin: int, end: int) -> tuple[Ints, Ints]:
        return cut_from(self._pass, self.pass_size, begin, end)

    def counts(self, end: int) -> Ints:
        passes, rest = divmod(end, self.pass_size)
        before = self.source.counts(passes * self.pass_size)
        return before + np.bincount(self._pass(passes)[0][:rest], minlength=len(before))

    def item_at(self, number: int) -> int:
        return self.source.item_at(number)

    def _pass(self, number: int) -> tuple[Ints, Ints]:
        if not self.latest or self.latest[0] != number:
            before = self.source.counts(number * self.pass_size)
            counts = self.source.counts((number + 1) * self.pass_size) - before
            in_line = shuffled(np.arange(len(counts)), len(counts), derive(self.seed, "blocks", number))

            places = np.arange(self.pass_size)
            blocks = places // (self.rows * self.columns)
            turns = mix(derive(self.seed, "turns", number), places)
            items = np.empty_like(places)
            items[np.lexsort((turns, places % self.columns, blocks))] = in_line.repeat(counts[in_line])

            # Number each item's draws in time order, starting from the count that it had before this pass.
            earlier = np.empty_like(places)
            earlier[np.argsort(items, kind="stable")] = places + (before + counts - counts.cumsum()).repeat(counts)
            self.latest = number, items, earlier
        return self.latest[1:]
