"""`clipline predict --timeline`, from a loaded model to the files that it writes."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pipeline.catalog import ManyClasses, OneClass
from pipeline.errors import UserError
from pipeline.loading import BatchBuilder
from pipeline.seeding import Ints
from pipeline.timeline.labelling import Interval, Window, label_frames
from pipeline.timeline.outputs import clock_text, name_cell, path_cell, table, write_subtitles
from pipeline.timeline.runs import as_runs, frame_edges, joined
from pipeline.timeline.sliding import window_frames, window_scores
from pipeline.timeline.task import Timeline
from pipeline.training import Task
from pipeline.training.learner import Runner

log = logging.getLogger(__name__)


def threshold_of(task: Task, classes: list[str]) -> float | None:
    """None for a task that gives each frame its one best class."""
    if isinstance(task, Timeline):
        return task.threshold_for(classes)
    if isinstance(task.labels(), ManyClasses):
        return getattr(task, "threshold", 0.5)
    if not isinstance(task.labels(), OneClass) or not classes:
        raise UserError("--timeline needs a run that predicts classes: classification, multilabel or timeline.")
    return None


@dataclass
class Labeller:
    runner: Runner
    builder: BatchBuilder  # of the new files, as validation would read them
    names: Sequence[str]  # of each file, as the user wrote it
    spread_over: Sequence[int]  # for each file: the frames in a window, if the clip does not say
    step: float | None
    smooth: int
    threshold: float | None

    def write(self, timeline: Path, scores: Path | None, subtitles: Sequence[Path]) -> list[str]:
        """Returns the files of which nothing could be read."""
        catalog, unread = self.builder.catalog, []
        classes, background = catalog.classes, getattr(self.runner.task, "background", None)
        with ExitStack() as stack:
            rows = stack.enter_context(table(timeline, ["path", "start", "end", "label", "score"]))
            score_rows = scores and stack.enter_context(
                table(scores, ["path", "start", "end", *map(name_cell, classes)])
            )
            for item, name in enumerate(self.names):
                edges = frame_edges(catalog.stored(item).index)
                damaged: list[tuple[int, int, int]] = []
                windows = window_frames(self.builder.schedule, item, self.step, self.spread_over[item])
                scored = self._scored(item, windows, edges, score_rows, damaged)
                intervals = label_frames(scored, range(catalog.lengths[item]), self.smooth, self.threshold)
                if len(damaged) == len(windows):
                    unread.append(name)
                    continue
                cues = [(edges[first], edges[stop], classes[label]) for first, stop, label, _ in intervals]
                for (start, end, label), interval in zip(cues, intervals):
                    rows.writerow(
                        [path_cell(name), f"{start:.3f}", f"{end:.3f}", name_cell(label), f"{interval.score:.3f}"]
                    )
                if subtitles:
                    write_subtitles(subtitles[item], [cue for cue in cues if cue[2] != background])
                self._tell(item, intervals, edges, damaged)
        return unread

    def _scored(self, item: int, windows: Ints, edges: np.ndarray, rows: Any, damaged: list) -> Iterator[Window]:
        """On the way, writes the scores to `rows`, and notes the frames of each window that is `damaged`."""
        name, all_scores = self.names[item], window_scores(self.runner, self.builder, item, windows)
        bar = tqdm(
            all_scores, f"{name} ({item + 1} of {len(self.names)})", len(windows), False, unit="window", disable=None
        )
        for scores, frames in zip(bar, windows):
            if np.isnan(scores[0]):
                damaged.append((frames.min(), frames.max() + 1, 0))
            elif rows:
                times = f"{edges[frames.min()]:.3f}", f"{edges[frames.max() + 1]:.3f}"
                rows.writerow([path_cell(name), *times, *(f"{score:.4f}" for score in scores.tolist())])
            yield Window(float(frames.mean()), scores)

    def _tell(self, item: int, intervals: list[Interval], edges: np.ndarray, damaged: list) -> None:
        name, schedule = self.names[item], self.builder.schedule
        seconds: Counter[str] = Counter()
        for first, stop, label, _ in intervals:
            seconds[schedule.catalog.classes[label]] += edges[stop] - edges[first]
        found = ", ".join(f"{label} {total:,.1f} s" for label, total in seconds.most_common(8))
        log.info(f"{name}: {len(intervals):,} intervals in {edges[-1]:,.1f} s ({found or 'no class is found'}).")
        if item in schedule.short_items:
            log.warning(f"{name} is shorter than the clip, so it was padded.")
        if damaged:
            gaps = joined(as_runs(damaged)).tolist()
            places = ", ".join(
                f"{clock_text(edges[first])} to {clock_text(edges[stop])}" for first, stop, _ in gaps[:5]
            )
            log.warning(f"{name} has no labels in {len(gaps):,} damaged places: about {places}.")
