"""`clipline predict --timeline`, from a loaded model to the files that it writes."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pipeline.catalog.items import Item, make_catalog
from pipeline.catalog.kept import kept_column
from pipeline.catalog.streams.placing import streams_of
from pipeline.common.spreadsheets import name_cell, path_cell
from pipeline.domains.timelines.frame_runs import as_runs, frame_edges, joined
from pipeline.domains.timelines.labelling import Window, label_frames
from pipeline.domains.timelines.outputs import Cue, clock_text, table, write_subtitles
from pipeline.domains.timelines.sliding import Measure, window_frames, window_scores
from pipeline.loading.builder import BatchBuilder
from pipeline.records import Catalog, Entry
from pipeline.seeding import Ints

log = logging.getLogger(__name__)


class OverTime(NamedTuple):
    """How scores for the classes become intervals."""

    threshold: float | None = None  # the score from which a class counts; None gives each frame its best class
    smooth: int = 1  # windows on each side
    background: str | None = None  # the class that marks nothing


class Recording(NamedTuple):
    name: str  # as the user wrote it
    builder: BatchBuilder  # of this file alone, as validation would read it
    spread_over: int  # the frames in a window, if the clip does not say
    subtitles: Path | None


def alone(catalog: Catalog, item: int) -> Catalog:
    whole = Item(
        Entry(catalog.path(item)), catalog.stored(item), 0, int(catalog.lengths[item]), streams_of(catalog, item)
    )
    columns = {name: kept_column(list(column[np.array([item])])) for name, column in catalog.columns.items()}
    return replace(
        make_catalog(catalog.root, catalog.reader, catalog.classes, [whole], columns), wide_columns=catalog.wide_columns
    )


@dataclass
class Labeller:
    measure: Measure
    classes: list[str]
    step: float | None
    rules: OverTime

    def write(self, recordings: Iterable[Recording], timeline: Path, scores: Path | None) -> list[str]:
        """Returns the files of which nothing could be read."""
        unread = []
        with ExitStack() as stack:
            self.rows = stack.enter_context(table(timeline, ["path", "start", "end", "label", "score"]))
            header = ["path", "start", "end", *map(name_cell, self.classes)]
            self.score_rows = stack.enter_context(table(scores, header)) if scores else None
            for recording in recordings:
                if not self._label(recording):
                    unread.append(recording.name)
        return unread

    def _label(self, recording: Recording) -> bool:
        schedule = recording.builder.schedule
        edges = frame_edges(schedule.catalog.stored(0).index)
        windows = window_frames(schedule, self.step, recording.spread_over)
        self.damaged: list[tuple[int, int, int]] = []  # runs
        scored = self._scored(recording, windows, edges)
        intervals = label_frames(scored, range(len(edges) - 1), self.rules.smooth, self.rules.threshold)
        if len(self.damaged) == len(windows):
            return False
        cues = [(edges[first], edges[stop], self.classes[label]) for first, stop, label, _ in intervals]
        for (start, end, label), interval in zip(cues, intervals):
            times = f"{start:.3f}", f"{end:.3f}"
            self.rows.writerow([path_cell(recording.name), *times, name_cell(label), f"{interval.score:.3f}"])
        if recording.subtitles:
            write_subtitles(recording.subtitles, [cue for cue in cues if cue[2] != self.rules.background])
        self._tell(recording, cues, edges)
        return True

    def _scored(self, recording: Recording, windows: Ints, edges: np.ndarray) -> Iterator[Window]:
        """On the way, shows progress, writes the scores, and notes the windows that are damaged."""
        all_scores = window_scores(self.measure, recording.builder, windows)
        bar = tqdm(all_scores, recording.name, len(windows), leave=False, unit="window", disable=None)
        for scores, frames in zip(bar, windows):
            if np.isnan(scores[0]):
                self.damaged.append((frames.min(), frames.max() + 1, 0))
            elif self.score_rows:
                times = f"{edges[frames.min()]:.3f}", f"{edges[frames.max() + 1]:.3f}"
                self.score_rows.writerow([path_cell(recording.name), *times, *(f"{each:.4f}" for each in scores)])
            yield Window(float(frames.mean()), scores)

    def _tell(self, recording: Recording, cues: list[Cue], edges: np.ndarray) -> None:
        seconds: dict[str, float] = defaultdict(float)
        for start, end, label in cues:
            seconds[label] += end - start
        found = ", ".join(f"{label} {total:,.1f} s" for label, total in Counter(seconds).most_common(8))
        log.info(f"{recording.name}: {len(cues):,} intervals in {edges[-1]:,.1f} s ({found or 'no class is found'}).")
        if len(recording.builder.schedule.short_items):
            log.warning(f"{recording.name} is shorter than the clip, so it was padded.")
        if gaps := joined(as_runs(self.damaged)).tolist():
            places = [f"{clock_text(edges[first])} to {clock_text(edges[stop])}" for first, stop, _ in gaps[:5]]
            log.warning(f"{recording.name} has no labels in {len(gaps):,} damaged places: about {', '.join(places)}.")
