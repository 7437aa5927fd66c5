"""One column of a dataset's Parquet files, as a stream: numbers, the task's text, or a camera's pictures."""

import io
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
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp
from pipeline.video.reader import RgbReader

KEPT_BYTES = 2**28  # of decoded groups of rows, in each process


class ColumnReader(Reader):
    """Numbers with a fraction arrive as float32, and a lone number has no axis of its own, as in LeRobot."""

    suffixes = (".parquet",)
    reads_stores = True

    column: str
    parts: list[str] = Field(default=[], repr=False)  # the names of a row's numbers

    def column_names(self, index: FileIndex) -> list[str]:
        return self.parts

    def index(self, path: AnyPath) -> FileIndex:
        length = _length(path, self.column)
        values = _group(path, file_stamp(path), self.column, 0)
        if values.dtype.kind not in "biuf":
            raise BadFile(path, f'its column "{self.column}" is not numbers of one shape')
        dtype = {"f": "float32", "b": "bool"}.get(values.dtype.kind, "int64")
        return FileIndex(length, {"dtype": dtype, "shape": values.shape[1:]})

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((index.details["dtype"], tuple(index.details["shape"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        parts = _rows(path, self.column, frames)
        layout = self.layout(index)
        if any(part.dtype.kind not in "biuf" or part.shape[1:] != layout.shape for part in parts):
            raise BadFile(path, f'its column "{self.column}" has rows of another shape, or empty ones')
        return Frames(np.concatenate(parts).astype(layout.base), frames)


class EpisodeReader(ColumnReader):
    """Its index says where each episode's rows lie in a file."""

    column: str = "episode_index"

    def index(self, path: AnyPath) -> FileIndex:
        index = super().index(path)
        episodes = np.ravel(self.read(path, index, np.arange(index.length)).data)
        firsts = np.flatnonzero(np.diff(episodes, prepend=-1))
        runs = zip(episodes[firsts].tolist(), firsts.tolist(), np.diff(firsts, append=len(episodes)).tolist())
        return FileIndex(index.length, {"episodes": {str(episode): [first, count] for episode, first, count in runs}})


class TaskReader(ColumnReader):
    """The cache keeps the tasks' numbers, and each read turns them into their texts."""

    column: str = "task_index"
    texts: dict[int, str] = Field(repr=False)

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

    def index(self, path: AnyPath) -> FileIndex:
        length = _length(path, self.column)
        try:
            with Image.open(io.BytesIO(self._pictures(path, np.array([0]))[0]), formats=FORMATS) as image:
                return FileIndex(
                    length, {"height": image.height, "width": image.width, "codec": image.format}, self.fps
                )
        except OSError:
            raise BadFile(path, f'its column "{self.column}" is not JPEG, PNG or WebP images') from None

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        return Frames([decode(path, each, self.layout(index).shape) for each in self._pictures(path, frames)], frames)

    def _pictures(self, path: AnyPath, frames: Ints) -> list[bytes]:
        cells = [cell for part in _rows(path, self.column, frames) for cell in part]
        pictures: list[Any] = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]
        if not all(isinstance(each, bytes) for each in pictures):
            raise BadFile(path, f'its column "{self.column}" does not hold the pictures themselves')
        return pictures

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        return {"size": f"{index.details['width']}x{index.details['height']}", "codec": index.details["codec"]}


@lru_cache(maxsize=64)
def _footer(path: AnyPath, stamp: str) -> tuple[Any, np.ndarray]:
    """A file's metadata, and the row at which each of its groups begins."""
    with open_parquet(path) as file:
        metadata = file.metadata
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return metadata, np.array([0, *accumulate(sizes)])


def _length(path: AnyPath, column: str) -> int:
    metadata, _ = _footer(path, file_stamp(path))
    names = metadata.schema.to_arrow_schema().names
    if column not in names:
        raise BadFile(path, f'it has no column "{column}", though info.json says so, only {", ".join(names)[:300]}')
    if not metadata.num_rows:
        raise BadFile(path, "it has no rows")
    return metadata.num_rows


def _size(values: np.ndarray) -> int:
    pictures = values.tolist() if values.dtype == object else ()
    size = values.nbytes + sum(len(each.get("bytes") or "") for each in pictures if isinstance(each, dict))
    return min(size, KEPT_BYTES)  # so that a larger one is still kept, alone


@cached(LRUCache(KEPT_BYTES, getsizeof=_size))
def _group(path: AnyPath, stamp: str, column: str, group: int) -> np.ndarray:
    with open_parquet(path, _footer(path, stamp)[0]) as file:
        return column_values(file.read_row_group(group, [column], use_threads=False)[column])


def _rows(path: AnyPath, column: str, rows: Ints) -> list[np.ndarray]:
    """These sorted rows, in a part for each group that has any."""
    stamp = file_stamp(path)
    _, begins = _footer(path, stamp)
    groups = begins.searchsorted(rows, side="right") - 1
    return [
        _group(path, stamp, column, group)[rows[groups == group] - begins[group]]
        for group in np.unique(groups).tolist()
    ]
