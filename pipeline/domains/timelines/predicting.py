"""`clipline predict --timeline`, from a loaded model to the files that it writes."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, cast

import numpy as np
from tqdm import tqdm

from pipeline.catalog.items import Item, make_catalog
from pipeline.catalog.kept import kept_column
from pipeline.catalog.streams.placing import streams_of
from pipeline.common.processes import keep_freed_memory
from pipeline.common.spreadsheets import name_cell, path_cell
from pipeline.domains.timelines.frame_runs import as_runs, frame_edges, joined
from pipeline.domains.timelines.labelling import ScoredWindow, label_frames
from pipeline.domains.timelines.outputs import Cue, clock_text, table, write_subtitles
from pipeline.domains.timelines.task import Timeline
from pipeline.errors import UserError
from pipeline.records import Catalog, Entry
from pipeline.runs.folder import read_lines
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.sliding import spread_windows, window_starts
from pipeline.seeding import Ints
from pipeline.tasks.base import Task
from pipeline.tasks.multilabel import Multilabel
from pipeline.tasks.writers import OpenedFiles, PredictionRequest, PredictionWriter, Predictor

log = logging.getLogger(__name__)


class OverTime(NamedTuple):
    """How scores for the classes become intervals."""

    threshold: float | None = None  # the score from which a class counts; None gives each frame its best class
    smooth: int = 1  # windows on each side
    background: str | None = None  # the class that marks nothing


class Recording(NamedTuple):
    name: str  # as the user wrote it
    catalog: Catalog  # a catalog of this file alone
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


@dataclass(frozen=True, kw_only=True)
class TimelineWriter(PredictionWriter):
    """Writes when each class occurs in each file, for any run that predicts classes. It has the command's options."""

    timeline: Path
    scores: Path | None
    subtitles: Path | None
    step: float | None
    window: float | None
    smooth: int | None
    threshold: float | None

    def write(self, predictor: Predictor, request: PredictionRequest) -> None:
        keep_freed_memory()
        rules = self._rules(predictor)
        if self.window and predictor.clip.is_dense:
            raise UserError("--window is for clip=segments or clip=whole. This run's clip has a length of its own.")
        annotations = predictor.data.annotations
        if annotations and annotations.resolve() in [path.resolve() for path in (self.timeline, self.scores) if path]:
            raise UserError(f"{annotations} holds the run's annotations. Write to another file.")

        files = predictor.open(request)
        if any(entry.start is not None or entry.end is not None for entry in files.entries):
            raise UserError("--timeline labels whole recordings. Leave the starts and ends out of the table.")
        if not len(files.catalog):
            files.raise_failures()
        recordings = self._recordings(predictor, files)
        unread = Labeller(predictor, self.step, rules).write(recordings, self.timeline, self.scores)
        files.failures |= dict.fromkeys(unread, "damaged")
        log.info(f"Written to {self.timeline}")
        files.raise_failures()

    def _rules(self, predictor: Predictor) -> OverTime:
        """Returns the run's rules, with any that the options change."""
        rules = _rules_of(predictor.task, predictor.classes)
        if not rules or not predictor.classes:
            raise UserError("--timeline needs a run that predicts classes: classification, multilabel or timeline.")
        if self.threshold is not None and rules.threshold is None:
            raise UserError("--threshold is for multi-label runs. This one gives each frame its best class.")
        given: dict[str, Any] = {"smooth": self.smooth, "threshold": self.threshold}
        return rules._replace(**{name: value for name, value in given.items() if value is not None})

    def _recordings(self, predictor: Predictor, files: OpenedFiles) -> Iterator[Recording]:
        """Checks all the files at once, and then makes each one's catalog when its turn comes."""
        catalog = files.catalog
        names = [files.name(item) for item in range(len(catalog))]
        if not catalog.rates.all():
            raise UserError(f"{names[catalog.rates.argmin()]} has no timestamps, so it cannot have a timeline.")
        pattern = self.subtitles
        subtitles = [pattern and Path(str(pattern).replace("{name}", Path(name).stem)) for name in names]
        if pattern and len(set(subtitles)) < len(subtitles):
            raise UserError(
                "Each file needs its own subtitles. Write --subtitles '{name}.vtt', and give no name twice."
            )
        usual_frames = median(item["length"] for item in read_lines(predictor.run.items))
        spans = [max(round(self.window * rate if self.window else usual_frames), 1) for rate in catalog.rates]
        return (Recording(name, alone(catalog, item), spans[item], subtitles[item]) for item, name in enumerate(names))


def _rules_of(task: Task, classes: list[str]) -> OverTime | None:
    """Returns None for a task whose scores are not those of classes."""
    if isinstance(task, Timeline):
        return OverTime(task.threshold_for(classes), task.smooth, task.background)
    if isinstance(task, Multilabel):
        return OverTime(task.threshold)
    return {"one class": OverTime(), "many classes": OverTime(threshold=0.5)}.get(task.labels().kind)


def window_frames(schedule: Schedule, step: float | None, spread_over: int) -> Ints:
    """Returns the `[N, T]` frames of one file's windows. A clip that is not dense spans `spread_over` frames."""
    catalog = schedule.catalog
    clip = schedule.clip_at(0)  # the clip of the file's bucket, if it has one
    if not clip.is_dense:
        return spread_windows(catalog, 0, clip, spread_over, step)
    starts = window_starts(catalog, 0, cast(Dense, clip), max(int(schedule.start_counts[0]), 1), step)
    return schedule.frames(clip, np.zeros_like(starts), starts, 0)[0]


@dataclass
class Labeller:
    predictor: Predictor
    step: float | None
    rules: OverTime

    def write(self, recordings: Iterable[Recording], timeline: Path, scores: Path | None) -> list[str]:
        """Writes the timeline and any scores. Returns the names of the files of which nothing could be read."""
        unread = []
        with ExitStack() as stack:
            self.rows = stack.enter_context(table(timeline, ["path", "start", "end", "label", "score"]))
            header = ["path", "start", "end", *map(name_cell, self.predictor.classes)]
            self.score_rows = stack.enter_context(table(scores, header)) if scores else None
            for recording in recordings:
                if not self._label(recording):
                    unread.append(recording.name)
        return unread

    def _label(self, recording: Recording) -> bool:
        schedule = self.predictor.schedule(recording.catalog)
        edges = frame_edges(schedule.catalog.stored(0).index)
        windows = window_frames(schedule, self.step, recording.spread_over)
        self.damaged: list[tuple[int, int, int]] = []  # the damaged windows, as runs
        scored = self._scored(recording, windows, edges)
        intervals = label_frames(scored, range(len(edges) - 1), self.rules.smooth, self.rules.threshold)
        if len(self.damaged) == len(windows):
            return False
        cues = [(edges[first], edges[stop], self.predictor.classes[label]) for first, stop, label, _ in intervals]
        for (start, end, label), interval in zip(cues, intervals):
            times = f"{start:.3f}", f"{end:.3f}"
            self.rows.writerow([path_cell(recording.name), *times, name_cell(label), f"{interval.score:.3f}"])
        if recording.subtitles:
            write_subtitles(recording.subtitles, [cue for cue in cues if cue[2] != self.rules.background])
        self._log_summary(recording, cues, edges, is_short=bool(len(schedule.short_items)))
        return True

    def _scored(self, recording: Recording, windows: Ints, edges: np.ndarray) -> Iterator[ScoredWindow]:
        """Yields each scored window. It also shows progress, writes the scores, and records the damaged windows."""
        all_scores = self.predictor.predict_windows(recording.catalog, windows)
        bar = tqdm(all_scores, recording.name, len(windows), leave=False, unit="window", disable=None)
        for scores, frames in zip(bar, windows):
            if scores is None:
                scores = np.full(len(self.predictor.classes), np.nan)
            if np.isnan(scores[0]):
                self.damaged.append((frames.min(), frames.max() + 1, 0))
            elif self.score_rows:
                times = f"{edges[frames.min()]:.3f}", f"{edges[frames.max() + 1]:.3f}"
                self.score_rows.writerow([path_cell(recording.name), *times, *(f"{score:.4f}" for score in scores)])
            yield ScoredWindow(float(frames.mean()), scores)

    def _log_summary(self, recording: Recording, cues: list[Cue], edges: np.ndarray, *, is_short: bool) -> None:
        seconds: dict[str, float] = defaultdict(float)
        for start, end, label in cues:
            seconds[label] += end - start
        totals = ", ".join(f"{label} {total:,.1f} s" for label, total in Counter(seconds).most_common(8))
        log.info(f"{recording.name}: {len(cues):,} intervals in {edges[-1]:,.1f} s ({totals or 'no class is found'}).")
        if is_short:
            log.warning(f"{recording.name} is shorter than the clip, so it was padded.")
        if gaps := joined(as_runs(self.damaged)).tolist():
            places = [f"{clock_text(edges[first])} to {clock_text(edges[stop])}" for first, stop, _ in gaps[:5]]
            log.warning(f"{recording.name} has no labels in {len(gaps):,} damaged places: about {', '.join(places)}.")
