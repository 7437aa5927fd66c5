"""Checks marked recordings, and describes them to the user before a run."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from tabulate import tabulate

from pipeline.catalog.items import Item
from pipeline.catalog.reading import reading
from pipeline.catalog.tables.evidence import NEARLY_ALL, TableSpan, advice_on_times, are_cut_already
from pipeline.common.clock import end_time
from pipeline.domains.timelines.frame_runs import frame_edges, painted, runs_in, true_runs
from pipeline.domains.timelines.marks import Mark, overlaps
from pipeline.errors import UserError
from pipeline.records import Catalog

log = logging.getLogger(__name__)
MarkedItem = Sequence[tuple[Item, Sequence[Mark]]]
LISTED = 5


def check_marks_fit(recordings: MarkedItem) -> None:
    """Warns of marks past their file's end. If nearly all lie wholly past it, the unit must be wrong."""
    for item, _ in recordings:
        if not item.stored.index.rate:
            raise UserError(f"{item.entry.path} has no timestamps, so it cannot have a timeline.")
    if past := _past_end(recordings):
        total = sum(len(marks) for _, marks in recordings)
        text = f"{len(past):,} of {total:,} intervals reach past the end of their file ({past[0]})."
        outside = sum(not mark.frames(item.stored.index, 0) for item, marks in recordings for mark in marks)
        spans = [TableSpan(mark.start, mark.end, item.stored.index) for item, marks in recordings for mark in marks]
        spans = [span for span in spans if span.end < math.inf]
        unit = reading().time_unit
        if outside >= NEARLY_ALL * total:
            raise UserError(f"{text} {advice_on_times(spans, unit)}")
        if len(past) >= NEARLY_ALL * total and are_cut_already(spans, unit):
            raise UserError(f"{text} {advice_on_times(spans, unit)}")
        log.warning(f"{text} They are cut off there.")


def _past_end(recordings: MarkedItem) -> list[str]:
    descriptions = []
    for item, marks in recordings:
        index = item.stored.index
        for mark in marks:
            if mark.is_past_end(index):
                size, unit = (index.length, "frames") if mark.in_frames else (end_time(index), "s")
                descriptions.append(f"{mark.where} ends at {mark.end:g} {unit}, and {item.entry.path} has {size:g}")
    return descriptions


def row_warnings(recordings: MarkedItem, point_seconds: float, multilabel: bool) -> list[tuple[str, str]]:
    """Returns a heading and a description for each row that the user should check."""
    outcome = "a frame may have several classes" if multilabel else "the later one wins"
    remarks = [("Intervals past a file's end", text) for text in _past_end(recordings)]
    for _, marks in recordings:
        for a, b in overlaps(marks):
            remarks.append((f"Overlaps ({outcome})", f'"{a.label}" in {a.where} and "{b.label}" in {b.where}'))
        points = f"Point events (task.point_seconds makes each {point_seconds:g} s wide)"
        remarks += [(points, f'"{mark.label}" in {mark.where}') for mark in marks if mark.is_point]
    return remarks


def describe_time(catalogs: Mapping[str, Catalog], background: str) -> str:
    parts = []
    remarks: dict[str, dict[str, None]] = defaultdict(dict)  # a row may belong to two stretches
    for split, catalog in catalogs.items():
        if column := true_runs(catalog):
            parts.append(_shares(split, catalog, background))
            for heading, text in column.remarks:
                remarks[heading][text] = None
    for heading in ("Overlaps", "Intervals past a file's end"):
        if not any(existing.startswith(heading) for existing in remarks):
            remarks[heading] = {}
    for heading, texts in remarks.items():
        parts.append("\n  ".join([f"{heading}: {len(texts):,}", *list(texts)[:LISTED]]))
    return "\n\n".join(parts) + "\n"


def _shares(split: str, catalog: Catalog, background: str) -> str:
    column = true_runs(catalog)
    total = 0.0
    assert column
    seconds: dict[str, list[float]] = {name: [] for name in [background, *catalog.classes]}
    for item, (first, length) in enumerate(zip(catalog.firsts, catalog.lengths)):
        edges = frame_edges(catalog.stored(item).index)
        runs = column.of(item)
        total += edges[first + length] - edges[first]
        if column.background is None:
            gaps = runs_in(painted(runs, first, first + length, -1), first)
            seconds[background] += [edges[end] - edges[begin] for begin, end, label in gaps if label < 0]
        for begin, end, label in runs.tolist():
            seconds[catalog.classes[label]].append(edges[end] - edges[begin])
    rows = [
        [
            name,
            f"{sum(durations) / total:.1%}",
            sum(durations),
            len(durations),
            *(np.percentile(durations, [0, 50]) if durations else ()),
        ]
        for name, durations in seconds.items()
    ]
    header = [f"{split} ({total:,.1f} s)", "share", "seconds", "intervals", "shortest", "median"]
    return tabulate(rows, header, floatfmt=",.2f", disable_numparse=[0], colalign=["left", "right"])
