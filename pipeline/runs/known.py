"""What a stored run says about items: the split that each had, and which ones its weights have learnt from."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch

from pipeline.catalog.known import MARKED_FRAME, ORIGIN, Footage, Known, Span
from pipeline.catalog.leaks import LEFT_OUT
from pipeline.errors import BadFile, UserError
from pipeline.records import FileIndex, StoredIndex
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.migrations import began_earlier


def known_to(run: Run) -> Known:
    """What it takes to give the run's data the splits that the run has."""
    return with_places(run, Known()) if began_earlier(run) else Known(trained=inherited_by(run))


def with_places(run: Run, known: Known) -> Known:
    """Adds the split of each of the run's items, which then holds whatever files have been added since."""
    places: dict[tuple[str, int], list[tuple[str, str | None]]] = defaultdict(list)
    for item in read_lines(run.items):
        places[item["path"], item["first"]].append((item["split"], item.get("values")))
    if began_earlier(run):  # a file that its release could not read stays out
        for line in read_lines(run.excluded):
            places.setdefault((line["path"], 0), [(LEFT_OUT, None)])
    return replace(known, places=places, classes=run.read_record()["classes"], as_begun=began_earlier(run))


def inherited_by(run: Run) -> Footage:
    return Footage(Span(**line) for line in read_lines(run.inherited))


def trained_in(run: Run) -> Footage:
    """All that the run's weights have learnt from, in this run and in any whose weights it started from."""
    has_trained = any(line["split"] == "train" for line in read_lines(run.metrics))
    if not has_trained and run.metrics.exists():
        return inherited_by(run)
    return Footage(_all_trained(run))


def _all_trained(run: Run) -> Iterator[Span]:
    groups = np.load(run.groups).tolist() if run.groups.exists() else []
    return chain(inherited_by(run), recorded_spans(run, "train"), map(Span.of_group, groups))


def trained_in_checkpoint(path: Path) -> Footage:
    """As `trained_in`, for a file that may have been copied out of its run, or may be no checkpoint of ours."""
    run = Run(path.parent.parent)
    if run.exists() and path.parent == run.checkpoints:
        return trained_in(run)
    try:
        packed = load_checkpoint(path)["trained_on"].numpy().tobytes()
    except (BadFile, UserError, KeyError):
        return Footage()
    return Footage(Span(*orjson.loads(line)) for line in zlib.decompress(packed).splitlines())


def packed_for_checkpoint(run: Run) -> torch.Tensor:
    """The digests and frames of all that the run trains on, with no file's name."""
    packed = zlib.compress(b"\n".join(orjson.dumps(list(span._replace(path=""))) for span in _all_trained(run)))
    return torch.frombuffer(bytearray(packed), dtype=torch.uint8)


def recorded_spans(run: Run, split: str) -> Iterator[Span]:
    items: Iterable[dict[str, Any]] = read_lines(run.items)
    if split == "train" and began_earlier(run):
        items = _with_certain_frames(items)
    for item in items:
        if item["split"] == split:
            file = StoredIndex("", item["fingerprint"], FileIndex(0, {ORIGIN: item.get(ORIGIN, "")}))
            yield Span.of(file, item["first"], item["length"], item.get(MARKED_FRAME), item["path"])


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
