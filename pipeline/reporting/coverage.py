"""Finds the frames that a run has drawn from a few of its items. Only the start of a long log is read."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from pipeline.runs.folder import Run, read_lines
from pipeline.runs.mapping_log import read_steps

ITEMS = 20
MOST_CLIPS = 300_000


@dataclass
class ItemCoverage:
    path: str
    first: int
    length: int
    # (first, last) frames, by epoch.
    clips: dict[int, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    seen: set[int] = field(default_factory=set)


def training_spans(run: Run, paths: Collection[str] | None = None) -> dict[str, list[range]]:
    """Returns the frame ranges of the training items, by file. `paths` limits the result to those files."""
    spans = defaultdict(list)
    for item in read_lines(run.items) if paths is None else _lines_of(run, paths):
        if item["split"] == "train":
            spans[item["path"]].append(range(item["first"], item["first"] + item["length"]))
    return spans


def _lines_of(run: Run, paths: Collection[str]) -> list[Any]:
    """Returns the training items of these paths. It parses only their lines, as a million would take a second."""
    beginnings = tuple(orjson.dumps({"split": "train", "path": path})[:-1] for path in paths)
    if not run.items.exists():
        return []
    with open(run.items, "rb") as file:
        return [orjson.loads(line) for line in file if line.startswith(beginnings)]


def _first_paths(run: Path) -> set[str]:
    paths: set[str] = set()
    for clip in islice((clip for step in read_steps(run) for clip in step.clips), MOST_CLIPS):
        paths.add(clip["path"])
        if len(paths) == ITEMS:
            break
    return paths


def read_coverage(run: Path) -> tuple[list[ItemCoverage], int]:
    """Returns the first items that were drawn, and the number of steps read."""
    spans = training_spans(Run(run), _first_paths(run))
    timelines: dict[tuple[str, int], ItemCoverage] = {}
    watched = set()
    steps = clips = 0
    for step in read_steps(run):
        for clip in step.clips:
            path, frames = clip["path"], clip["frames"]
            for span in spans[path] if len(timelines) < ITEMS or path in watched else ():
                if frames[0] in span and (len(timelines) < ITEMS or (path, span.start) in timelines):
                    timeline = timelines.setdefault((path, span.start), ItemCoverage(path, span.start, len(span)))
                    timeline.clips[step.epoch].append((min(frames), max(frames)))
                    timeline.seen.update(frames)
                    watched.add(path)
        steps += 1
        clips += len(step.clips)
        if clips >= MOST_CLIPS:
            break
    return [timelines[key] for key in sorted(timelines)], steps
