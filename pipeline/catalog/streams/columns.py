"""`data.streams`: finds the files that a table's cells name, and chooses a reader for them."""

import math
import posixpath
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from pipeline.catalog.folders import FileFinder
from pipeline.catalog.streams.numbers import NumberReader
from pipeline.catalog.tables.cells import parse_moment
from pipeline.errors import UserError
from pipeline.records import Entry, Reader, StreamKind, Track
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import suffix_of

Locate = Callable[[str, Entry], str]  # from a cell of this entry's row to a path under the root


class UnderRoot:
    """Finds a stream's file under the root, or else in the item's folders, where a metadata table's paths begin."""

    def __init__(self, root: AnyPath) -> None:
        self.root = root
        self.finders: dict[str, FileFinder] = {}  # by suffix, so that a missing a.csv is never taken for a.mp4

    def __call__(self, cell: str, entry: Entry) -> str:
        suffix = suffix_of(cell)
        if suffix not in self.finders:
            self.finders[suffix] = FileFinder(self.root, [suffix])
        finder = self.finders[suffix]
        folders = entry.path.split("/")[:-1]
        starts = [posixpath.join(*folders[:depth], "") for depth in range(len(folders) + 1)]
        folder = next((start for start in starts if finder.has(cell, start)), "")
        return finder.find(finder.relative(cell, f"The row of {entry.path}", folder))


def signed_moment(text: str, where: str) -> float:
    seconds = parse_moment(text.removeprefix("-"), where) or 0.0
    return -seconds if text.startswith("-") else seconds


def column_track(entry: Entry, name: str, offset: float | str, locate: Locate) -> Track:
    """Returns the entry's track for a stream: the file in the column `name`, or without that column its own file."""
    if isinstance(offset, str):
        seconds = entry.values.get(offset, 0.0)  # new files have it only if the model takes the stream
        if isinstance(seconds, str):
            seconds = signed_moment(seconds, f'data.offsets: the "{offset}" of {entry.path}')
        if not isinstance(seconds, float):
            raise UserError(f'data.offsets: the column "{offset}" must hold seconds, such as -0.25.')
        offset = 0.0 if math.isnan(seconds) else seconds
    if name not in entry.values:
        return Track(entry.path, offset)
    cell = entry.values[name]
    if not isinstance(cell, str):
        raise UserError(
            f'data.streams: the column "{name}" must name files, with their suffix. For values, use data.keep.'
        )
    return Track(locate(cell, entry) if cell else "", offset)


def kind_of(name: str, tracks: Sequence[Track], camera: Reader, log: NumberReader) -> StreamKind:
    """Returns whether a stream is a camera or a table, judging by the commonest suffix of its files."""
    kinds: Mapping[str, StreamKind] = {
        **dict.fromkeys(camera.suffixes, StreamKind(camera, "pictures")),
        **dict.fromkeys(NumberReader.suffixes, StreamKind(log, "numbers")),
    }
    suffixes = Counter(suffix_of(track.path) for track in tracks if track.path)
    suffix = max(suffixes, key=suffixes.__getitem__, default="")
    if suffix not in kinds:
        example = next((track.path for track in tracks if track.path), "nothing")
        raise UserError(
            f'data.streams: the column "{name}" has {example}, and must name videos, or tables that end in '
            f"{' '.join(NumberReader.suffixes)}. For sound, add fields=[audio] fields.audio.stream={name}."
        )
    return kinds[suffix]
