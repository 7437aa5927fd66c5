"""What a stored run says about items: the split that each had, and which ones its weights have learnt from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pipeline.catalog.known.base import Known
from pipeline.catalog.known.footage import MARKED_FRAME, Footage, Span
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.migrations import began_earlier


def known_to(run: Run) -> Known:
    """What it takes to give the run's data the splits that the run has."""
    return with_places(run, Known()) if began_earlier(run) else Known(trained=inherited_by(run))


def with_places(run: Run, known: Known) -> Known:
    """Adds the split of each of the run's items, which then holds whatever files have been added since."""
    places = defaultdict(list)
    for item in read_lines(run.items):
        places[item["path"], item["first"]].append((item["split"], item.get("values")))
    return replace(known, places=places, classes=run.read_record()["classes"], as_begun=began_earlier(run))


def inherited_by(run: Run) -> Footage:
    return Footage(Span(**line) for line in read_lines(run.inherited))


def trained_in(run: Run) -> Footage:
    """All that the run's weights have learnt from, in this run and in any whose weights it started from."""
    has_trained = any(line["split"] == "train" for line in read_lines(run.metrics))
    if not has_trained and run.metrics.exists():
        return inherited_by(run)
    return Footage([*inherited_by(run), *recorded_spans(run, "train")])


def recorded_spans(run: Run, split: str) -> Iterator[Span]:
    items = list(read_lines(run.items))
    if split == "train" and began_earlier(run):
        items = _with_certain_frames(items)
    for item in items:
        if item["split"] == split:
            yield Span.of(item["fingerprint"], item["first"], item["length"], item.get(MARKED_FRAME), item["path"])


def _with_certain_frames(items: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Earlier releases did not record which frame of a video an item marks. So where training and validation have
    the same video with other values, its training items cannot be told from the rest, and are not counted.
    """
    items = list(items)
    validated = defaultdict(set)
    for item in items:
        if item["split"] == "val" and MARKED_FRAME not in item:
            validated[item["path"], item["first"]].add(item.get("values"))
    return [item for item in items if validated[item["path"], item["first"]] <= {item.get("values")}]
