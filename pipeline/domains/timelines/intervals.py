"""The kind of labels whose items are whole recordings, and whose rows are intervals in them."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.listed import Annotations, ListedRow
from pipeline.catalog.reading import reading
from pipeline.domains.timelines.checking import check_marks_fit, describe_time, row_warnings
from pipeline.domains.timelines.frame_runs import COLUMN, RunColumn, as_runs, joined, painted, runs_in
from pipeline.domains.timelines.marks import Mark, overlaps, read_marks
from pipeline.domains.timelines.per_frame import as_intervals, row_spacing
from pipeline.errors import UserError
from pipeline.records import Catalog, Column, Entry
from pipeline.settings import Settings

log = logging.getLogger(__name__)
STRETCHES = 5  # a lone recording is cut into this many, so that validation's usual fifth is one of them


class IntervalOptions(Settings):
    background: str = "background"  # the name of the class of unmarked time. Rows with that label mark nothing.
    # Whether a recording that no row names is left out, with a warning, or is all background.
    unlisted: Literal["skip", "background"] = "skip"
    # The width of a point event, which never makes the data multi-label by itself. If a table has only points, evenly
    # spaced and closer together than this, each label holds until the next row. To keep them as events, lower this to
    # their spacing or less. For a state that is noted once a second, raise it.
    point_seconds: PositiveFloat = 1.0
    # Whether a frame may have several classes. Null says yes if intervals of different classes overlap. With false, the
    # interval that began later wins.
    multilabel: bool | None = None


class Intervals(IntervalOptions, Labels):
    """Reads rows as intervals. The first class is the background, except in multi-label data, which has none.

    So a run's classes show whether it is multi-label.
    """

    rows_are_marks = True

    def entries(self, annotations: Annotations) -> Listing:
        # A faulty row must not become background.
        if unknown := next((row for row in annotations.rows if row.entry.fault), None):
            raise UserError(f"{unknown.where}: {unknown.entry.fault}. Otherwise give the row its label, or delete it.")
        files = set(annotations.finder.paths)
        folder = f"/{annotations.finder.root.name}/"
        recordings: dict[str, tuple[ListedRow, list[Mark]]] = {}
        for row, mark in zip(annotations.rows, read_marks(annotations)):
            # A timeline has the paths that were typed, such as footage/a.mp4 where data.root is footage.
            path = row.entry.path
            inside = f"/{row.entry.path}".partition(folder)[2]
            first, marks = recordings.setdefault(inside if path not in files and inside in files else path, (row, []))
            if _of_recording(row.entry) != _of_recording(first.entry):
                raise UserError(
                    f"{row.where}: {path} has another split, group or kept value in {first.where}. "
                    "These belong to the whole recording, so all its rows must agree."
                )
            marks += [mark] if mark else []
        entries = [
            _marked(Entry(path, None, row.entry.split, row.entry.group, values=row.entry.values), marks)
            for path, (row, marks) in recordings.items()
        ]
        return entries + self._unlisted(sorted(files - recordings.keys()), annotations.rows), None

    def _unlisted(self, paths: list[str], rows: Sequence[ListedRow]) -> list[Entry]:
        if not paths or not rows:
            return []
        if self.unlisted == "skip":
            log.warning(
                f"{len(paths):,} recordings have no row and are left out, such as {paths[0]}. "
                "If nothing happens in them, add task.unlisted=background."
            )
            for path in paths:
                reading().leave_out(path, "no row names it")
            return []
        if rows[0].entry.values:
            raise UserError(f"{paths[0]} has no row, so data.keep has no value for it. Give it a row without a label.")
        return [Entry(path, split=rows[0].entry.split and "train") for path in paths]

    def adopt(self, listing: Listing, class_file: ClassFile | None) -> tuple[list[Entry], list[str]]:
        def is_event(name: str) -> bool:
            return name.casefold() != self.background.casefold()

        entries = [_marked(entry, [Mark(entry.path, entry.label)]) if entry.label else entry for entry in listing[0]]
        labels = {mark.label for entry in entries for mark in _marks(entry) if is_event(mark.label)}
        names = class_file.rename(labels) if class_file else dict(zip(labels, labels))
        classes = list(filter(is_event, class_file.names.values() if class_file else sorted(labels)))
        for number, entry in enumerate(entries):
            marks = [mark._replace(label=names.get(mark.label, self.background)) for mark in _marks(entry)]
            entries[number] = _marked(entry, [mark for mark in marks if is_event(mark.label)])
        overlapping = any(overlaps(_marks(entry)) for entry in entries)
        multilabel = overlapping if self.multilabel is None else self.multilabel
        return entries, classes if multilabel else [self.background, *classes]

    def cut(self, items: list[Item]) -> list[Item]:
        """Checks the marks. If only one recording has any, it cuts that into stretches, so validation gets one."""
        check_marks_fit([(item, _marks(item.entry)) for item in items])
        items = self._with_states_joined(items)
        marked = [item for item in items if _marks(item.entry)]
        if len(marked) != 1 or marked[0].entry.split or marked[0].length < STRETCHES:
            return items
        alone = marked[0]
        stretches = []
        spans = [(mark, mark.frames(alone.stored.index, self.point_seconds)) for mark in _marks(alone.entry)]
        for first, stop in pairwise(alone.length * part // STRETCHES for part in range(STRETCHES + 1)):
            entry = alone.entry._replace(group=f"{alone.entry.path} from frame {first}")
            # Marks past the file's end stay with the last stretch, to be reported.
            marks = [
                mark for mark, span in spans if (span[0] < stop and first <= span[-1] if span else stop == alone.length)
            ]
            stretches.append(Item(_marked(entry, marks), alone.stored, first, stop - first))
        return stretches + [item for item in items if item is not alone]

    def _with_states_joined(self, items: list[Item]) -> list[Item]:
        spacing = row_spacing([(item.stored.index, _marks(item.entry)) for item in items], self.point_seconds)
        if spacing is None:
            return items
        log.info("The rows come evenly and close together, so each is read as a label that holds until the next row.")
        return [item._replace(entry=_marked(item.entry, as_intervals(_marks(item.entry), spacing))) for item in items]

    def strata(self, entries: Sequence[Entry]) -> list[str | None]:
        """Returns each recording's rarest class, to stratify the split.

        Classes with too few recordings to spare a fifth share one stratum. Recordings without marks keep their own.
        """
        labels = [{mark.label for mark in _marks(entry)} for entry in entries]
        counts = Counter(label for classes in labels for label in classes)
        rarest = [min(classes, key=lambda label: (counts[label], label), default=None) for classes in labels]
        sizes = Counter(rarest)
        return [label if label is None or sizes[label] >= STRETCHES else "" for label in rarest]

    def columns(self, items: Sequence[Item], classes: list[str]) -> dict[str, Column]:
        if all(item.entry.split == "test" and not _marks(item.entry) for item in items):  # a test set without answers
            return {}
        background = classes.index(self.background) if self.background in classes else None
        runs = [self._runs(item, classes, background) for item in items]
        remarks = row_warnings([(item, _marks(item.entry)) for item in items], self.point_seconds, background is None)
        return {COLUMN: RunColumn(runs, background, remarks)}

    def _runs(self, item: Item, classes: list[str], background: int | None) -> np.ndarray:
        """Returns an item's runs. If a frame can have only one class, a point wins, and then the latest interval."""
        marks = sorted(_marks(item.entry), key=lambda mark: (mark.is_point, mark.start, -mark.end, mark.label))
        if background is not None and self.multilabel is None and (pairs := overlaps(marks)):
            raise UserError(
                f"{pairs[0][1].where} overlaps {pairs[0][0].where}, and this run gives each frame one class. "
                "Add task.multilabel=false, which lets the later interval win."
            )
        first = item.first
        stop = item.first + item.length
        rows = []
        for mark in marks:
            if mark.label not in classes:
                raise item.unknown_class(mark.label, classes)
            if frames := mark.frames(item.stored.index, self.point_seconds):
                rows.append((max(frames.start, first), min(frames.stop, stop), classes.index(mark.label)))
        if background is None:
            return joined(as_runs(rows))
        return runs_in(painted(as_runs(rows), first, stop, background), first)

    def describe(self, catalogs: Mapping[str, Catalog]) -> str:
        return describe_time(catalogs, self.background)


def _of_recording(entry: Entry) -> str:
    return repr((entry.split, entry.group, entry.values))  # compared as text, so that NaN equals NaN


def _marks(entry: Entry) -> list[Mark]:
    return entry.values.get(COLUMN, [])


def _marked(entry: Entry, marks: list[Mark]) -> Entry:
    return entry._replace(label=None, values={**entry.values, COLUMN: marks})
