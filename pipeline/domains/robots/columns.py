"""Reads one column of a dataset's Parquet files as a stream: numbers, the task's text, or a camera's pictures.

With `sorts`, a reader numbers a file's rows as if they were sorted by episode and frame.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from PIL import Image
from pydantic import Field

from pipeline.catalog.tables.parquet import column_values, open_parquet
from pipeline.errors import BadFile
from pipeline.images.pictures import FORMATS, decode
from pipeline.records import FileIndex, Frames, Reader, StreamRules
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp
from pipeline.video.reader import RgbReader

KEPT_BYTES = 2**28  # the size of each process's cache of decoded row groups


@dataclass
class NamedParts(StreamRules):
    names: list[str]

    def column_names(self, index: FileIndex) -> list[str]:
        return self.names


class ColumnReader(Reader):
    """Reads a column of numbers. As in LeRobot, floats arrive as float32, and a scalar has no axis of its own."""

    suffixes = (".parquet",)
    reads_stores = True

    column: str
    sorts: bool = False
    parts: list[str] = Field(default=[], repr=False)  # the names of a row's numbers

    def stream_rules(self) -> StreamRules:
        return NamedParts(self.parts)

    def index(self, path: AnyPath) -> FileIndex:
        length = column_length(path, self.column)
        values = _group(path, file_stamp(path), self.column, 0)
        if values.dtype.kind not in "biuf":
            raise BadFile(path, f'its column "{self.column}" is not numbers of one shape')
        dtype = {"f": "float32", "b": "bool"}.get(values.dtype.kind, "int64")
        return FileIndex(length, {"dtype": dtype, "shape": values.shape[1:]})

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((index.details["dtype"], tuple(index.details["shape"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        parts = _rows(path, self.column, frames, self.sorts)
        layout = self.layout(index)
        if any(part.dtype.kind not in "biuf" or part.shape[1:] != layout.shape for part in parts):
            raise BadFile(path, f'its column "{self.column}" has rows of another shape, or empty ones')
        return Frames(np.concatenate(parts).astype(layout.base), frames)


class TaskReader(ColumnReader):
    """The cache keeps the tasks' numbers, and each read turns them into their texts."""

    column: str = "task_index"
    texts: dict[int, str] = Field(repr=False)
    skips: bool = Field(default=False, repr=False)  # whether any episode's frame_index is not 0, 1, 2, ...

    def frame_index(self, path: AnyPath, rows: Ints) -> Ints:
        """Reads the frame_index of these rows, which may come in any order."""
        distinct, places = np.unique(rows, return_inverse=True)
        return np.concatenate(_rows(path, "frame_index", distinct, self.sorts)).ravel()[places]

    def finish(self, path: AnyPath, frames: Frames) -> Frames:
        numbers = np.ravel(frames.data).tolist()
        if unknown := set(numbers) - self.texts.keys():
            raise BadFile(path, f"it has the task {min(unknown)}, which the list of tasks in meta/ lacks")
        return frames._replace(data=np.array([self.texts[number] for number in numbers], object))


class PictureReader(RgbReader):
    """A camera whose frames are stored in the column, as PNG or JPEG."""

    suffixes = (".parquet",)

    column: str
    fps: float
    sorts: bool = False

    def index(self, path: AnyPath) -> FileIndex:
        length = column_length(path, self.column)
        try:
            with Image.open(io.BytesIO(self.pictures(path, np.array([0]))[0]), formats=FORMATS) as image:
                return FileIndex(
                    length, {"height": image.height, "width": image.width, "codec": image.format}, self.fps
                )
        except OSError:
            raise BadFile(path, f'its column "{self.column}" is not JPEG, PNG or WebP images') from None

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        return Frames(
            [decode(path, picture, self.layout(index).shape) for picture in self.pictures(path, frames)], frames
        )

    def pictures(self, path: AnyPath, frames: Ints) -> list[bytes]:
        cells = [cell for part in _rows(path, self.column, frames, self.sorts) for cell in part]
        pictures: list[Any] = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]
        if not all(isinstance(picture, bytes) for picture in pictures):
            raise BadFile(path, f'its column "{self.column}" does not hold the pictures themselves')
        return pictures

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        return {"size": f"{index.details['width']}x{index.details['height']}", "codec": index.details["codec"]}


@lru_cache(maxsize=64)
def _footer(path: AnyPath, stamp: str) -> tuple[Any, np.ndarray]:
    """Returns a file's metadata, and the row at which each of its row groups begins."""
    with open_parquet(path) as file:
        metadata = file.metadata
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return metadata, np.array([0, *accumulate(sizes)])


def column_length(path: AnyPath, column: str) -> int:
    metadata, _ = _footer(path, file_stamp(path))
    names = metadata.schema.to_arrow_schema().names
    if column not in names:
        raise BadFile(path, f'it has no column "{column}", though info.json says so, only {", ".join(names)[:300]}')
    if not metadata.num_rows:
        raise BadFile(path, "it has no rows")
    return metadata.num_rows


def _size(values: np.ndarray) -> int:
    pictures = values.tolist() if values.dtype == object else ()
    size = values.nbytes + sum(len(cell.get("bytes") or "") for cell in pictures if isinstance(cell, dict))
    return min(size, KEPT_BYTES)  # so that a larger group still fits in the cache, alone


@cached(LRUCache(KEPT_BYTES, getsizeof=_size))
def _group(path: AnyPath, stamp: str, column: str, group: int) -> np.ndarray:
    with open_parquet(path, _footer(path, stamp)[0]) as file:
        return column_values(file.read_row_group(group, [column], use_threads=False)[column])


def _rows(path: AnyPath, column: str, rows: Ints, sorts: bool) -> list[np.ndarray]:
    """Reads these rows, which must be ascending. Returns arrays that the caller concatenates."""
    stamp = file_stamp(path)
    if sorts and (order := _order(path, stamp)) is not None:
        stored, places = np.unique(order[rows], return_inverse=True)
        values = [row for part in _parts(path, stamp, column, stored) for row in part[:, None]]  # each a part of one
        return [values[place] for place in places.tolist()]
    return _parts(path, stamp, column, rows)


def _parts(path: AnyPath, stamp: str, column: str, rows: Ints) -> list[np.ndarray]:
    """Reads these ascending rows of the file, and returns an array for each row group that has any of them."""
    _, begins = _footer(path, stamp)
    groups = begins.searchsorted(rows, side="right") - 1
    return [
        _group(path, stamp, column, group)[rows[groups == group] - begins[group]]
        for group in np.unique(groups).tolist()
    ]


@cached(LRUCache(KEPT_BYTES, getsizeof=lambda order: 2**10 if order is None else _size(order)))
def _order(path: AnyPath, stamp: str) -> Ints | None:
    return row_order(key_columns(path, ["episode_index", "frame_index", "timestamp"]))


def key_columns(path: AnyPath, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Reads columns that have one number in each row. The file must have the first, and may lack the others."""
    length = column_length(path, names[0])
    columns = {}
    with open_parquet(path, _footer(path, file_stamp(path))[0]) as file:
        for name in filter(file.schema_arrow.names.__contains__, names):
            values = column_values(file.read([name], use_threads=False)[name]).ravel()
            is_usable = values.dtype.kind in "iuf" and len(values) == length
            if is_usable and name != "timestamp" and values.dtype.kind == "f":  # an empty cell turns integers to floats
                is_usable = bool(((values == values.round()) & (np.abs(values) < 2**53)).all())
            if not is_usable:
                what = "number" if name == "timestamp" else "whole number"
                raise BadFile(path, f'its column "{name}" does not have one {what} in each row')
            columns[name] = values if name == "timestamp" else values.astype(np.int64, copy=False)
    return columns


def row_order(columns: Mapping[str, np.ndarray]) -> Ints | None:
    """Returns the order that sorts rows by episode, frame_index and timestamp.

    Returns None if each episode's rows are already together and in order.
    """
    episodes = columns["episode_index"]
    keys = [columns[name] for name in ("timestamp", "frame_index") if name in columns]
    begins = episodes[1:] != episodes[:-1]
    runs = [episodes[0], *episodes[1:][begins]]
    if len(set(runs)) == len(runs) and (not keys or (begins | (keys[-1][1:] > keys[-1][:-1])).all()):
        return None
    return np.lexsort([*keys, episodes])
