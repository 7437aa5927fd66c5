"""Runs of releases up to 0.3 recorded no `BatchSpec`. Theirs is worked out from the example item that they recorded."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.catalog.items import Item, Placed, make_catalog
from pipeline.catalog.kept import column_like
from pipeline.records import Catalog, Entry, FileIndex, Reader, StoredIndex, StreamKind

# The first release recorded no example. Its videos were all cropped to one size, so any video will do.
ANY_VIDEO: dict[str, Any] = {"layout": [["frame", "|u1", [64, 64, 3]]], "length": 32, "rate": 25}


class _RecordedLayout(Reader):
    """Knows the layout of a frame, which is all that planning a batch asks. It reads nothing."""

    frame: np.dtype

    def layout(self, index: FileIndex) -> np.dtype:
        return self.frame


def example_catalog(record: Mapping[str, Any], *, is_video: bool) -> Catalog | None:
    """Returns a catalog of one item like the run's own, or None for a run of the first release on arrays."""
    example = record.get("example") or (ANY_VIDEO if is_video else None)
    if not example:
        return None
    index = FileIndex(example["length"], rate=example["rate"])
    item = Item(Entry("example"), StoredIndex("", "", index), 0, index.length)
    streams = {
        name: Placed(StreamKind(_reader(stream), stream["holds"]), item, offset=0, in_step=True)
        for name, stream in example.get("streams", {}).items()
    }
    examples = example.get("columns", {})
    columns = {name: column_like(value) for name, value in examples.items()}
    catalog = make_catalog(Path("/"), _reader(example), record["classes"], [item._replace(streams=streams)], columns)
    wide_columns = frozenset(name for name, value in examples.items() if value.get("wide"))
    return replace(catalog, main_name=example.get("main_name"), wide_columns=wide_columns)


def _reader(described: Mapping[str, Any]) -> Reader:
    return _RecordedLayout(frame=np.lib.format.descr_to_dtype(described["layout"])["frame"])
