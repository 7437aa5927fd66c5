"""The shape of a clip: how many starts an item offers, and which frames follow from a start."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.seeding import Ints
from pipeline.settings import Settings

# Far beyond any use, and small enough that no frame number overflows.
FrameCount = Annotated[int, Field(gt=0, le=1_000_000)]
Stride = Annotated[int, Field(gt=0, le=1_000_000_000)]  # the number of frames from one frame of a clip to the next
Rate = Annotated[float, Field(ge=1e-6, le=1_000_000)]


class Clip(Settings):
    """Says which frames of an item follow from a clip's start."""

    is_dense: ClassVar[bool] = False  # whether it has `Dense`'s keys: one length, and one spacing for every item
    spans_item: ClassVar[bool] = False  # whether every clip reaches over its whole item, and so cannot move along it

    # What happens to an item that is shorter than the clip. `repeat_last` repeats its last frame, `loop` starts it
    # again, `skip` leaves it out, and `error` stops the run. A filled clip is marked `padded`, and counted.
    short: Literal["repeat_last", "loop", "skip", "error"] = "repeat_last"

    @property
    def longest(self) -> int:
        """The most frames that a clip can have."""
        raise NotImplementedError

    @property
    def least_gap(self) -> int:
        """The smallest gap between the numbers of two successive frames of a clip, not counting padding."""
        return 1

    @property
    def how_to_take(self) -> str | None:
        """Instructions for taking such a clip without Clipline, for an export's notes.

        Subclasses do not inherit them.
        """
        return None

    def start_counts(self, catalog: Catalog) -> Ints:
        """Returns how many different clips each item offers: 0 or less if it is too short for one."""
        raise NotImplementedError

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        """Returns the `[B, T]` frames, counted from each item's first frame.

        `short` handles any past the item's end.
        """
        raise NotImplementedError

    def with_frames(self, frames: int) -> "Clip":
        """Returns the same kind of clip with fewer frames, for a curriculum."""
        raise UserError("A curriculum cannot change the frames of this kind of clip. Use clip=dense or clip=segments.")

    def validation(self) -> "Clip":
        return self

    def fitted(self, catalog: Catalog) -> "Clip":
        """Returns the clip adapted to this catalog. Override it if `longest` depends on the items."""
        return self

    def options(self, catalog: Catalog) -> tuple[list["Clip"], Ints]:
        """Returns the kinds of clip that buckets may sort the items into, and the index of each item's kind."""
        return [self], np.zeros(len(catalog), np.int64)
