"""A mark is one row of the table: a class from one time to another, or at one moment."""

import logging
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.catalog.class_names import check_spelling
from pipeline.catalog.items import frames_of
from pipeline.catalog.labels import NAME_IT
from pipeline.catalog.listed import Annotations, ListedRow, leave_out
from pipeline.catalog.reading import reading
from pipeline.catalog.tables.cells import clean_name
from pipeline.catalog.tables.columns import GUESSES
from pipeline.catalog.tables.evidence import refuse_records
from pipeline.catalog.tables.header import plain_name
from pipeline.common.clock import TOLERANCE, end_time, frame_times
from pipeline.errors import UserError
from pipeline.records import Entry, FileIndex

log = logging.getLogger(__name__)
UNNAMED = "event"  # the class in a table that has only times
BACKWARDS_SHARE = 0.01  # the fraction of rows that may end before they start, as a few do in Charades


class Mark(NamedTuple):
    where: str
    label: str
    start: float = 0
    end: float = math.inf
    in_frames: bool = False

    @property
    def is_point(self) -> bool:
        return self.start == self.end

    def frames(self, index: FileIndex, point_seconds: float) -> range:
        """Returns the mark's frames, which are empty only past the file's end.

        A mark that lies between two frames gets the frame that is on screen.
        """
        if self.start >= (index.length if self.in_frames else end_time(index) + TOLERANCE * self.is_point):
            return range(0)
        entry = Entry("", start=self.start, end=None if self.end == math.inf else self.end, in_frames=self.in_frames)
        if not self.is_point and (frames := frames_of(entry, index)):
            return frames
        moment = frame_times(index)[int(self.start)] if self.in_frames else self.start
        around = Entry("", start=moment - point_seconds / 2, end=moment + point_seconds / 2)
        if self.is_point and (frames := frames_of(around, index)):
            return frames
        on_screen = max(int(frame_times(index).searchsorted(moment + TOLERANCE)) - 1, 0)
        return range(on_screen, on_screen + 1)

    def is_past_end(self, index: FileIndex) -> bool:
        """Says whether the mark ends more than a frame after the file. Less than that may be rounding."""
        return (index.length + 1 if self.in_frames else end_time(index) + 1 / index.rate) < self.end < math.inf


def read_marks(annotations: Annotations) -> list[Mark | None]:
    """Returns a mark for each row, or None where the row only names a recording or is left out."""
    if annotations.unclaimed:
        raise UserError(f"{annotations.unclaimed} {NAME_IT}")
    rows = annotations.rows
    # outputs.py puts an apostrophe before a name that a spreadsheet would take for a formula.
    labels = [clean_name(re.sub(r"^'(?='*[-=+@])", "", row.label)) for row in rows]
    if not annotations.class_file and not reading().has_classes:
        refuse_records(annotations.cells(), None)
    if not annotations.class_file:
        check_spelling([(row.where, label) for row, label in zip(rows, labels)])
    has_labels = any(labels)
    has_ends = any(row.entry.end is not None for row in rows)
    marks: list[Mark | None] = []
    is_tier = plain_name(annotations.label_column or "label") not in GUESSES["label"]
    other_tiers = _of_other_tiers(rows) if has_labels and is_tier else set()
    if other_tiers:
        leave_out([rows[at] for at in sorted(other_tiers)], len(rows), "have their label in another column")
    for at, ((where, entry, *_), label) in enumerate(zip(rows, labels)):
        if entry.start is None and entry.end is None:
            marks.append(Mark(where, label) if label else None)
        elif at in other_tiers:
            marks.append(None)
        elif has_labels and not label:
            raise UserError(f"{where}: this interval has no label. Fill it in, or delete the row.")
        elif entry.end is None and has_ends:
            raise UserError(f"{where}: this row has a start and no end. Fill it in. For a moment, repeat the start.")
        else:
            start = entry.start or 0
            marks.append(
                Mark(where, label or UNNAMED, start, start if entry.end is None else entry.end, entry.in_frames)
            )
    if backwards := [mark for mark in marks if mark and mark.end < mark.start]:
        where, _, start, end, _ = backwards[0]
        fault = f"{where}: the end ({end:g}) comes before the start ({start:g})."
        if len(backwards) > BACKWARDS_SHARE * len(marks):
            raise UserError(f"{fault} Mend the {len(backwards):,} such rows.")
        log.warning(f"{fault} The {len(backwards):,} such rows are left out.")
        for row, mark in zip(rows, marks):
            if mark and mark.end < mark.start:
                reading().leave_out(row.entry.path, "one of the rows that end before they start", row.where)
    return [mark if mark and mark.start <= mark.end else None for mark in marks]


def _of_other_tiers(rows: Sequence[ListedRow]) -> set[int]:
    """Returns the unlabelled intervals that fill a column which no labelled row fills. ELAN writes other tiers so."""
    filled = {name for row in rows if row.label for name, cell in row.others.items() if cell}
    return {
        at
        for at, row in enumerate(rows)
        if row.entry.start is not None and not row.label
        if any(cell and name not in filled for name, cell in row.others.items())
    }


def overlaps(marks: Sequence[Mark]) -> list[tuple[Mark, Mark]]:
    """Returns the pairs of marks that give one recording two classes at once. A point counts without its width."""
    pairs = []
    going: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: (mark.start, mark.end)):
        going = [earlier for earlier in going if earlier.end > mark.start + TOLERANCE or earlier[2:4] == mark[2:4]]
        pairs += [(earlier, mark) for earlier in going if earlier.label != mark.label]
        going.append(mark)
    return pairs
