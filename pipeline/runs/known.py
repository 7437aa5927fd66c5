"""Reads from a stored run which split each item had, and which items its weights were trained on."""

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

from pipeline.catalog.known import EARLIER, MARKED_FRAME, ORIGIN, Footage, Known, Span, name_of, shown_frames
from pipeline.catalog.leaks import LEFT_OUT
from pipeline.errors import BadFile, UserError
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.folder import Run, read_lines


def known_to(run: Run) -> Known:
    """Returns what a source must know to reproduce this run's splits."""
    if run.began_earlier():
        return with_places(run, Known())
    known = Known(trained=inherited_by(run))
    return with_places(run, known) if run.exists() and run.read_record().get("continued_from") else known


def known_to_child(parent: Run) -> Known:
    """Returns what a source must know so that a run with `continue_from` keeps its parent's splits."""
    parent.read_record()  # raises unless it is a run
    validated = Footage(recorded_spans(parent, "val"))
    trained = trained_in(parent)
    splits = {name_of(span.path): EARLIER for span in inherited_by(parent) if span.path}
    for split in ("val", "train"):
        splits |= {name_of(span.path): split for span in recorded_spans(parent, split)}
    return Known(trained=trained, validated=validated, parent_splits=splits)


def with_places(run: Run, known: Known) -> Known:
    """Adds the split of each of the run's items to `known`, so that files added since cannot move those items."""
    places: dict[tuple[str, int], list[tuple[str, str | None]]] = defaultdict(list)
    for item in read_lines(run.items):
        places[item["path"], item["first"]].append((item["split"], item.get("values")))
    if run.began_earlier():  # a file that the run's release could not read stays excluded
        for line in read_lines(run.excluded):
            places.setdefault((line["path"], 0), [(LEFT_OUT, None)])
    return replace(known, places=places, classes=run.read_record()["classes"], as_begun=run.began_earlier())


def inherited_by(run: Run) -> Footage:
    return Footage(Span(**line) for line in read_lines(run.inherited))


def trained_in(run: Run) -> Footage:
    """Returns all footage that the run's weights were trained on, in this run or in any that it took weights from."""
    has_trained = any(line["split"] == "train" for line in read_lines(run.metrics))
    if not has_trained and run.metrics.exists():
        return inherited_by(run)
    return Footage(_all_trained(run))


def _all_trained(run: Run) -> Iterator[Span]:
    groups = np.load(run.groups).tolist() if run.groups.exists() else []
    return chain(inherited_by(run), recorded_spans(run, "train"), map(Span.of_group, groups))


def trained_in_checkpoint(path: Path) -> Footage:
    """Works like `trained_in` for a checkpoint file, which may be outside its run, or may not be one of ours."""
    run = Run(path.parent.parent)
    if run.exists() and path.parent == run.checkpoints:
        return trained_in(run)
    try:
        packed = load_checkpoint(path)["trained_on"].numpy().tobytes()
    except (BadFile, UserError, KeyError):
        return Footage()
    return Footage(Span(*orjson.loads(line)) for line in zlib.decompress(packed).splitlines())


def packed_for_checkpoint(run: Run) -> torch.Tensor:
    """Returns the digests and frame ranges of all that the run trains on, compressed. File names are left out."""
    lines = bytearray()  # a list would take 4 kB for each of orjson's results
    for fingerprint, first, stop, _, origin in _all_trained(run):
        lines += orjson.dumps((fingerprint, first, stop, "", origin), option=orjson.OPT_APPEND_NEWLINE)
    packed = zlib.compress(lines, level=1)  # digests hardly shrink any further at the slower levels
    return torch.frombuffer(bytearray(packed), dtype=torch.uint8)


def recorded_spans(run: Run, split: str) -> Iterator[Span]:
    items: Iterable[dict[str, Any]] = read_lines(run.items)
    if split == "train" and run.began_earlier():
        items = _with_certain_frames(items)
    for item in items:
        if item["split"] == split:
            first, stop = shown_frames(item["first"], item["length"], item.get(MARKED_FRAME))
            yield Span(item["fingerprint"], first, stop, item["path"], item.get(ORIGIN, ""))


def _with_certain_frames(items: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drops the training items of an earlier release's run whose frames are unknown.

    Those releases did not record which frame of a video an item annotates. If training and validation share a video
    with different values, its training frames cannot be told from the others, so they are not counted.
    """
    items = list(items)
    validated = defaultdict(set)
    for item in items:
        if item["split"] == "val" and MARKED_FRAME not in item:
            validated[item["path"], item["first"]].add(item.get("values"))
    return [item for item in items if validated[item["path"], item["first"]] <= {item.get("values")}]
