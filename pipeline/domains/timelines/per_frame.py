"""A table with a row for every frame, or for every few, lists states and not events. Its rows become intervals."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pipeline.domains.timelines.marks import Mark
from pipeline.records import FileIndex

FEWEST_GAPS = 10
EVEN_SHARE = 0.8  # the fraction of gaps that must be even. The others are background, or missing rows.


def row_spacing(recordings: Sequence[tuple[FileIndex, Sequence[Mark]]], point_seconds: float) -> float | None:
    """Returns the spacing of the rows, in the table's unit.

    Returns None unless all rows are points that are evenly spaced and less than `point_seconds` apart.
    """
    gaps = []
    in_seconds = []
    for index, marks in recordings:
        if not all(mark.is_point for mark in marks):
            return None
        recording_gaps = np.diff(np.unique([mark.start for mark in marks])).tolist()
        gaps += recording_gaps
        in_seconds += [gap / index.rate if marks[0].in_frames else gap for gap in recording_gaps]
    if len(gaps) < FEWEST_GAPS or np.median(in_seconds) >= point_seconds:
        return None
    usual = np.median(gaps)
    even = [gap for gap in gaps if abs(gap / usual - 1) < 0.4]  # times are rounded: 0.03, 0.07, 0.10
    return float(np.mean(even)) if len(even) >= EVEN_SHARE * len(gaps) else None


def as_intervals(marks: Sequence[Mark], spacing: float) -> list[Mark]:
    """Turns each point into an interval that lasts until the next row, and joins touching ones of the same class."""
    starts = sorted({mark.start for mark in marks})
    # A rounded time may be a little late, and must not reach the frame after its own stretch.
    last = round(spacing) if any(mark.in_frames for mark in marks) else 0.95 * spacing
    ends = {start: start + last for start in starts}
    ends |= {start: later for start, later in pairwise(starts) if later - start < 1.5 * spacing}
    by_class: dict[str, list[Mark]] = defaultdict(list)
    for mark in sorted(marks, key=lambda mark: mark.start):
        intervals = by_class[mark.label]
        if intervals and intervals[-1].end >= mark.start:
            intervals[-1] = intervals[-1]._replace(end=ends[mark.start])
        else:
            intervals.append(mark._replace(end=ends[mark.start]))
    return [mark for intervals in by_class.values() for mark in intervals]
