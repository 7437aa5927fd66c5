"""An order decides each step's items, batch size and shape. A sampler makes one for a schedule's pool.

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


class BatchShape(NamedTuple):
    """A step's own clip and frame size. None means that the config's value applies."""

    clip: Clip | None = None
    size: tuple[int, int] | None = None  # height and width


class Order:
    adjustable = False  # whether training may change the order. If so, no step is planned before its epoch has begun.
    departures: list[str] = []  # messages that tell the user where the order departs from the settings
    regular = True  # whether all passes have the same lengths of batches, and no batch has a shape of its own
    lanes: int | None = None  # how many slots there are, if each slot goes through one item's clips in order
    own_step = 0  # a step whose shape the network is built for

    def __init__(
        self, sampler: Passes, pool: Pool, *, pass_size: int | None = None, steps_per_pass: int | None = None
    ) -> None:
        """By default a pass has `sampler.size(pool)` clips, in batches of `pool.batch_size`."""
        self.sampler = sampler
        self.pool = pool
        self.pass_size = sampler.size(pool) if pass_size is None else pass_size
        if steps_per_pass is None:
            steps_per_pass = pool.steps_for(self.pass_size, pool.batch_size)
        self.steps_per_pass = steps_per_pass

    @property
    def cuts_plain_batches(self) -> bool:
        """Whether a batch is simply the sampler's next clips. If so, a mix can take a few clips at a time from it."""
        return type(self) is Order

    def batch_length(self, step: int) -> int:
        """Returns the number of clips in this step's global batch, which may be short at the end of a pass."""
        return min(self.pool.batch_size, self.pass_size - step % self.steps_per_pass * self.pool.batch_size)

    def clips_before(self, step: int) -> int:
        passes, batches = divmod(step, self.steps_per_pass)
        return passes * min(self.pass_size, self.steps_per_pass * self.pool.batch_size) + batches * self.pool.batch_size

    def draw(self, step: int) -> tuple[Ints, Ints]:
        """Returns this step's items, as positions in the pool, and their starts."""
        pass_number, batch = divmod(step, self.steps_per_pass)
        positions = batch * self.pool.batch_size + np.arange(self.batch_length(step))
        return self.sampler.draw(self.pool, pass_number, positions)

    def shape(self, step: int) -> BatchShape:
        return BatchShape()

    def visits(self, step: int) -> Ints | None:
        """Returns a number for each of the `lanes`, which stays the same while the lane is in one item."""
        return None

    def batch_factor(self, step: int) -> float:
        """Returns the factor of the batch size that this step's learning rate is scaled for."""
        return 1

    def steps_of_largest_batches(self) -> list[int]:
        """Returns a step with the largest batch of each shape, for sizing buffers.

        A negative step is not part of the run, and only stands for a shape.
        """
        return [0]

    def stand_in(self, step: int, number: int) -> int:
        """Returns an item to replace a damaged one in this step. The random `number` picks it."""
        return number % len(self.pool)

    def reuse_until(self, step: int) -> int:
        """Returns the step up to which it is worth keeping what was read for this step."""
        return sys.maxsize

    def describe(self) -> str:
        """Returns the text that `clipline check` prints about this order."""
        return ""

    def set_weights(self, epoch: int, weights: Any) -> None:
        raise UserError(
            "These batches were planned without weights. Add sampler.weighted=true, "
            "with sampler=per_video, balanced or buckets."
        )

    def keep_in(self, folder: Path) -> None:
        """Sets the folder in which an adjustable order records its changes, and finds earlier ones."""

    def state(self, step: int) -> dict[str, Any]:
        """Returns what a run needs, besides the step number, to resume from this step."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Undoes any change that was made after this state."""

    def forget(self) -> None:
        """Forgets what was read from the folder, because another process may have changed it."""
