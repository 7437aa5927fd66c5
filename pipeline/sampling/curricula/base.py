"""A curriculum divides the run into phases, and gives each the shapes of its batches."""

from typing import NamedTuple

from pipeline.plans import Size
from pipeline.settings import Settings


class Grid(NamedTuple):
    """The shape of a batch."""

    frames: int
    size: Size | None  # None where the collate function has no size
    batch_size: int


class Phase(NamedTuple):
    until: float  # the share of the run's steps at which it ends
    grids: list[Grid]  # its steps take these in turn. The last one's batch size scales the learning rate.


class Curriculum(Settings):
    """Every batch has the run's own shape."""

    def phases(self, own: Grid, steps: int) -> list[Phase]:
        """Takes the run's own shape and its number of steps with that shape. Returns the phases in their order."""
        return []
