"""A run is a row `[first, stop, class]`: the frames of a file from `first` up to `stop` have that class."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pipeline.common.clock import end_time, frame_times
from pipeline.records import Catalog, FileIndex
from pipeline.seeding import Ints

COLUMN = "frame_labels"


def frame_edges(index: FileIndex) -> np.ndarray:
    """Frame i is on a player's screen from `edges[i]` to `edges[i + 1]` seconds."""
    return np.append(frame_times(index), end_time(index))


def as_runs(rows: Iterable[Sequence[float]]) -> Ints:
    return np.array([row[:3] for row in rows], np.int64).reshape(-1, 3)


def runs_in(labels: np.ndarray, first: int = 0) -> Ints:
    """Turns frame labels into runs. The labels 4, 4, 7 from frame 10 on give [10, 12, 4] and [12, 13, 7]."""
    begins = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    return np.stack([first + begins, first + np.append(begins[1:], len(labels)), labels[begins]], axis=1)


def painted(runs: Ints, first: int, stop: int, under: int) -> Ints:
    """Returns the class of each frame from `first` to `stop`. A later run covers an earlier one.

    Frames in no run get the class `under`.
    """
    labels = np.full(stop - first, under, np.int64)
    for begin, end, label in within(runs, first, stop).tolist():
        labels[begin - first : end - first] = label
    return labels


def within(runs: Ints, first: int, stop: int) -> Ints:
    cut = np.column_stack([runs[:, :2].clip(first, stop), runs[:, 2]])
    return cut[cut[:, 0] < cut[:, 1]]


def joined(runs: Ints) -> Ints:
    """Merges runs of the same class that touch or overlap."""
    rows: list[list[int]] = []
    for first, stop, label in runs[np.lexsort((runs[:, 0], runs[:, 2]))].tolist():
        if rows and rows[-1][2] == label and first <= rows[-1][1]:
            rows[-1][1] = max(rows[-1][1], stop)
        else:
            rows.append([first, stop, label])
    return as_runs(sorted(rows))


def stretches(spans: Iterable[Sequence[Any]]) -> Iterator[tuple[Any, Any, list[Sequence[Any]]]]:
    """Cuts time wherever a span starts or ends, and yields each covered piece's start, end and spans.

    A span is a sequence whose first two values are its start and end.
    """
    waiting = sorted(map(tuple, spans), reverse=True)
    going: list[Sequence[Any]] = []
    for start, end in pairwise(sorted({edge for span in waiting for edge in span[:2]})):
        while waiting and waiting[-1][0] <= start:
            going.append(waiting.pop())
        if going := [span for span in going if span[1] > start]:
            yield start, end, list(going)


class RunColumn:
    """The runs of each item. They cover every frame once if there is a `background` class, and else may overlap."""

    def __init__(self, runs: Sequence[Ints], background: int | None, remarks: Sequence[tuple[str, str]] = ()) -> None:
        self.runs = np.concatenate(runs)
        self.bounds = np.cumsum([0, *map(len, runs)])
        self.background = background
        self.remarks = remarks  # warnings about the rows that the runs came from

    @classmethod
    def joined(cls, columns: Sequence["RunColumn"]) -> "RunColumn":
        """Puts the columns of a mix's datasets end to end."""
        runs = [column.of(item) for column in columns for item in range(len(column.bounds) - 1)]
        return cls(runs, columns[0].background, [remark for column in columns for remark in column.remarks])

    def of(self, item: int) -> Ints:
        return self.runs[self.bounds[item] : self.bounds[item + 1]]

    def __getitem__(self, items: Ints, /) -> np.ndarray:
        values = np.empty(len(items), object)
        for row, item in enumerate(items):
            values[row] = self.of(item)
        return values


def true_runs(catalog: Catalog) -> RunColumn | None:
    """Returns the catalog's labels for frames, or None if it has none, as for new files."""
    column = catalog.columns.get(COLUMN)
    return column if isinstance(column, RunColumn) else None
