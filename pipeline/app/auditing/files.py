"""Writes an audit's tables and its page."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.app.auditing.labels import Suspect
from pipeline.catalog.copies.finding import Copies, DataFile
from pipeline.common.clock import frame_times
from pipeline.common.files import printable
from pipeline.common.outputs import named_output
from pipeline.common.spreadsheets import name_cell, path_cell
from pipeline.errors import UserError
from pipeline.loading.reads import Reads
from pipeline.records import Catalog
from pipeline.reporting.examples import FRAMES, filmstrip
from pipeline.reporting.report import render

SHOWN = 50  # the suspects on the page, and the pairs


def write_labels(path: Path, suspects: list[Suspect], *, are_numbers: bool) -> None:
    """If some items are segments, a further column tells them apart."""
    has_segments = any(suspect.catalog.firsts[suspect.item] for suspect in suspects)
    cell = str if are_numbers else name_cell
    rows = (
        [path_cell(catalog.path(item)), cell(label), cell(suggested), f"{score:.9g}"]
        + ([catalog.firsts[item]] if has_segments else [])
        for catalog, item, _, label, suggested, score in suspects
    )
    _write_table(path, ["path", "label", "suggested", "score", *(["first_frame"] if has_segments else [])], rows)


def write_duplicates(path: Path, pairs: list[Copies]) -> None:
    rows = ([path_cell(one.path), path_cell(other.path), one.splits, other.splits] for one, other, *_ in pairs)
    _write_table(path, ["path", "other", "split", "other_split"], rows)


def _write_table(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with named_output(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_page(path: Path, suspects: list[Suspect], pairs: list[Copies], mode: int, **texts: Any) -> None:
    shown = [(printable(each.catalog.path(each.item)), each, _item_strip(each)) for each in suspects[:SHOWN]]
    sides = [[_side(pair.one, pair.seconds), _side(pair.other, pair.other_seconds)] for pair in pairs[:SHOWN]]
    page = render("audit.html", suspects=shown, judged=len(suspects), pairs=sides, pair_count=len(pairs), **texts)
    with named_output(path, mode) as partial:
        partial.write_bytes(page)


def _item_strip(suspect: Suspect) -> str | None:
    catalog, item = suspect.catalog, suspect.item
    return _strip(catalog, item, catalog.firsts[item] + np.linspace(0, catalog.lengths[item] - 1, FRAMES).astype(int))


def _side(file: DataFile, seconds: float) -> tuple[str, str, str | None]:
    """Returns the path, the splits and a picture of one file of a pair."""
    times = frame_times(file.catalog.stored(file.item).index)
    frames = times.searchsorted(times[0] + seconds + np.array([0, 0.7]))
    return printable(file.path), file.splits, _strip(file.catalog, file.item, frames.clip(max=len(times) - 1))


def _strip(catalog: Catalog, item: int, frames: np.ndarray) -> str | None:
    """Returns a picture of these frames, or None if they are no pictures, or are damaged."""
    layout = catalog.layout(item)
    if layout.base != np.uint8 or layout.shape[2:] != (3,):
        return None
    try:
        data = Reads(catalog).read(item, np.unique(frames)).data
        return filmstrip([Image.fromarray(np.asarray(frame)) for frame in data])
    except UserError:
        return None
