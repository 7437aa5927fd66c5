"""An order says which items, how many and in what shape each step has. A sampler makes one for a schedule's pool.

`Order` itself cuts the sampler's passes into equal batches. Buckets, blocks, weights and mixes are subclasses.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from pipeline.errors import UserError
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.pool import Pool
from pipeline.seeding import Ints


class Passes(Protocol):
    """What an order needs of its sampler."""

    def size(self, pool: Pool) -> int: ...

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]: ...


class Shape(NamedTuple):
    """Where a step departs from the config."""

    clip: Clip | None = None
    size: tuple[int, int] | None = None  # height and width


class Order:
    adjustable = False  # whether training may change it. No step is then planned before its epoch has begun.
    departures: list[str] = []  # where it departs from the settings

    def __init__(
        self, sampler: Passes, pool: Pool, *, pass_size: int | None = None, steps_per_pass: int | None = None
    ) -> None:
        """By default a pass has the sampler's `size`, in batches of the pool's."""
        self.sampler = sampler
        self.pool = pool
        self.pass_size = sampler.size(pool) if pass_size is None else pass_size
        if steps_per_pass is None:
            steps_per_pass = pool.steps_for(self.pass_size, pool.batch_size)
        self.steps_per_pass = steps_per_pass

    @property
    def cuts_plain_batches(self) -> bool:
        """Whether a batch is just the sampler's next clips, so that a mix may take a few of those at a time."""
        return type(self) is Order

    def batch_length(self, step: int) -> int:
        """The clips in this step's global batch: fewer than `batch_size` at the end of a pass."""
        return min(self.pool.batch_size, self.pass_size - step % self.steps_per_pass * self.pool.batch_size)

    def clips_before(self, step: int) -> int:
        passes, batches = divmod(step, self.steps_per_pass)
        return passes * min(self.pass_size, self.steps_per_pass * self.pool.batch_size) + batches * self.pool.batch_size

    def draw(self, step: int) -> tuple[Ints, Ints]:
        """The items, by their place in the pool, and their starts."""
        pass_number, batch = divmod(step, self.steps_per_pass)
        positions = batch * self.pool.batch_size + np.arange(self.batch_length(step))
        return self.sampler.draw(self.pool, pass_number, positions)

    def shape(self, step: int) -> Shape:
        return Shape()

    def largest_steps(self) -> list[int]:
        """A step with the most clips for each shape, for working out sizes. One below 0 is only an example."""
        return [0]

    def stand_in(self, step: int, number: int) -> int:
        """An item that could take a damaged one's place in this step, chosen by a random number."""
        return number % len(self.pool)

    def reuse_until(self, step: int) -> int:
        """The step up to which it pays to keep what was read for this one."""
        return sys.maxsize

    def describe(self) -> str:
        """What `clipline check` should say of it."""
        return ""

    def set_weights(self, epoch: int, weights: Any) -> None:
        raise UserError(
            "These batches were planned without weights. Add sampler.weighted=true, "
            "with sampler=per_video, balanced or buckets."
        )

    def keep_in(self, folder: Path) -> None:
        """An adjustable order records its changes in this folder, and finds earlier ones there."""

    def state(self, step: int) -> dict[str, Any]:
        """What it takes to go on from this step, besides the step."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Undoes any change that was made after this state."""

    def forget(self) -> None:
        """Looks at the folder again, which another process may have changed."""
