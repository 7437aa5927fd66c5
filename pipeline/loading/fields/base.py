"""A batch consists of named fields. Each field declares what it needs, and is then filled for each clip.

Most fields need only `layout` and `value`. One that reads other frames, or fills many rows at once, overrides `plan`
and `fill_item` in their place.
"""

from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from PIL import Image

from pipeline.common.digests import row_digests, value_bytes
from pipeline.errors import Diagnostic, UserError
from pipeline.loading.collate.base import Draw, Drawn
from pipeline.loading.fields.view import ClipView, Context, ItemClips
from pipeline.plans import BatchPlan
from pipeline.records import MAIN, Reader
from pipeline.sampling.clips.base import Clip
from pipeline.seeding import Ints
from pipeline.settings import Settings


class Request(NamedTuple):
    """What a field needs for the clips of a plan."""

    layout: np.dtype  # the dtype and shape of one clip's value
    frames: Ints | None = None  # [B, T] frames to read, counted from the start of each file
    padded: np.ndarray | np.bool_ | bool = False  # [B], whether the item was too short for those
    stream: str = MAIN  # the stream that the frames are read from


class Trace(NamedTuple):
    """How a value is drawn under a clip's frames."""

    values: np.ndarray  # [N, lines]
    # Rows a second, starting at the clip's first frame. None spreads the rows from the first frame to the last.
    rate: float | None = None


class Field(Settings):
    """One named part of a batch. A subclass defines `layout` and `value`."""

    # The table's columns that `value` reads. They are kept as if by `data.keep`, and so are fields of the batch too.
    reads_columns: ClassVar[tuple[str, ...]] = ()
    is_logged: ClassVar[bool] = True  # whether the mapping log has its digest, under its name
    value_kind: ClassVar[Literal["numbers", "pictures", "sound"]] = "numbers"  # `model.extra_inputs` uses this
    follows_pixels: ClassVar[bool] = False  # whether it holds coordinates in the delivered frame, as annotations do
    forbids_flip: ClassVar[bool] = False  # whether it would be wrong beside mirrored frames, as a robot's actions are
    copy_of: ClassVar[str | None] = None  # an earlier field with the same values, copied instead of calling `fill_item`

    @property
    def may_be_annotation(self) -> bool:
        """Whether the field may need annotations, which new files lack.

        If so, `predict` leaves the field blank, unless the model takes it as an input.
        """
        return bool(self.reads_columns) or type(self).value is not Field.value

    def layout(self, frames: int) -> np.dtype:
        """Returns the dtype and shape of the value for a clip of `frames` frames. Use `object` for a text or a list."""
        raise UserError(f"The field {type(self).__name__} needs the methods `layout` and `value`.")

    def value(self, clip: ClipView) -> Any:
        """Returns one clip's value. It must depend only on the clip, so take any randomness from `clip.random`."""
        raise UserError(f"The field {type(self).__name__} needs the methods `layout` and `value`.")

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        """Returns the layout and frames that the field needs for this plan.

        It must give the same answer in every process, so take any randomness from `plan.seed`.
        """
        return Request(np.dtype(self.layout(plan.frames.shape[1])))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        """Fills the rows of one item, and returns the box of each row that has one."""
        for number, row in enumerate(clips.rows.tolist()):
            out[row] = self._checked(self.value(ClipView(context, clips, number)), out)
        return {}

    def _checked(self, value: Any, out: np.ndarray) -> Any:
        """Returns the value if it fits the layout. NumPy would silently broadcast one number, or truncate 2.7 to 2."""
        if out.dtype == object:
            fits = isinstance(value, str | list)
        else:
            value = np.asarray(value)
            loses_fractions = value.dtype.kind == "f" and out.dtype.kind != "f"
            fits = value.shape == out.shape[1:] and value.dtype.kind in "biuf" and not loses_fractions
        if not fits:
            given = f"{value.dtype} {list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__
            wanted = "a text or a list" if out.dtype == object else f"{out.dtype} {list(out.shape[1:])}"
            raise UserError(f"The field {type(self).__name__} gave {given}, and its `layout` says {wanted}.")
        return value

    def flip(self, out: np.ndarray, rows: Ints, classes: Ints) -> None:
        """Updates these rows after their clips were flipped, which turns class c into `classes[c]`."""

    def digests(self, out: np.ndarray) -> np.ndarray:
        """Returns a digest of each row, for the mapping log."""
        if out.dtype == object:
            return row_digests([np.frombuffer(value_bytes(value), np.uint8) for value in out])
        return row_digests(out)

    @property
    def reads_stream(self) -> str | None:
        """The name of the stream, other than the main one, that the field needs in order to be planned."""
        return None

    def stream_readers(self) -> dict[str, Reader]:
        """Returns a reader for each stream that the field needs.

        A stream is read from the item's own file, unless `data.streams` has a column of its name.
        """
        return {}

    def drawn_trace(self, value: np.ndarray) -> Trace | None:
        """Returns the lines that show one clip's value under its frames, or None for no chart."""
        return None

    def draw_marks(self, value: np.ndarray, time: int, picture: Image.Image, scale: float, colour: str) -> None:
        """Draws one clip's value on its frame number `time`, which is shown at this scale."""

    def diagnose(self, context: Context) -> list[Diagnostic]:
        """Says what a user should know before training."""
        return []

    def crop_draw(self, draw: Draw) -> Draw:
        """Returns the draw of this field's crop. By default it is that of `inputs`, so both get the same crop."""
        return draw

    def reach(self, clip: Clip) -> Clip:
        """Returns the clip that an item must have room for. Override it if the field reads past the planned frames."""
        return clip

    def validation(self) -> "Field":
        """Returns the version of the field that validation and `predict` use, such as one without randomness."""
        return self
