"""Reads a folder of NetCDF files as one item. Its rows continue across files, and variables may be in separate files.

For each variable, the index lists the files that hold it, in order of time. The item's stamp and fingerprint combine
those of all its files, and each read checks that the files which it touches are unchanged.
"""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from pipeline.arrays.netcdf import NetCDFReader
from pipeline.arrays.netcdf_variables import Axes, data_variables, gaps_in, has_variable, read_axes
from pipeline.errors import BadFile
from pipeline.records import FileIndex, Frames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath, StoredPath, Want, changed
from pipeline.storage.folders import file_fingerprint, file_stamp, find_files, joined_fingerprint, short_fingerprint

ROOT = "."  # the item that is data.root itself


class SeriesPart(NamedTuple):
    """One variable in one file."""

    name: str
    index: FileIndex  # type: ignore[assignment]  # hides tuple.index
    axes: Axes


class SeriesReader(NetCDFReader):
    def find(self, root: AnyPath) -> list[str]:
        """Lists the folders that hold NetCDF files. A folder that is named after a variable belongs to its parent."""
        folders = set()
        for path in find_files(root, self.suffixes):
            parts = path.split("/")[:-1]
            folders.add("/".join(parts[:-1] if parts and parts[-1] in self._named() else parts) or ROOT)
        return sorted(folders)

    def stamp(self, path: AnyPath | str) -> str:
        folder = _folder(path)
        return _digest(f"{name} {file_stamp(folder / name)}" for name in self._files(folder))

    def untouched(self, path: AnyPath, stamp: str) -> bool:
        return True  # checking every file for every clip would be slow, so `read` checks those that it needs

    def fingerprint(self, path: AnyPath) -> str:
        folder = _folder(path)
        files = {name: _stamped(folder / name)[1] for name in self._files(folder)}
        outline = "\n".join(f"{name} {short_fingerprint(fingerprint)}" for name, fingerprint in files.items())
        return joined_fingerprint(outline, files.values())

    def index(self, path: AnyPath) -> FileIndex:
        folder = _folder(path)
        files = {name: _stamped(folder / name) for name in self._files(folder)}
        parts = self._parts(folder, files)
        inputs = list(self.inputs) or [name for name in parts if name != self.target]
        if not self.inputs and len(inputs) != 1:
            raise BadFile(path, f"its files have the variables {', '.join(parts)}. Name one with data.variable")
        used = [*inputs, *filter(None, [self.target])]
        if lacking := next((name for name in used if name not in parts), None):
            raise BadFile(path, f'no file in it has the variable "{lacking}"')
        lines = {name: _in_order(path, name, parts[name]) for name in used}
        for name in used[1:]:
            _check_alike(path, (inputs[0], name), lines[inputs[0]], lines[name], same_grid=name in inputs)

        rows = {name: line[0].index.details["fields"][0][1:] for name, line in lines.items()}
        dtype = np.result_type(*(rows[name][0] for name in inputs)).name
        shape = rows[inputs[0]][1]
        fields: list[Any] = [("input", dtype, (len(inputs), *shape) if self.has_channels else shape)]
        fields += [("target", *rows[self.target])] if self.target else []
        details: dict[str, Any] = {
            "fields": fields,
            "inputs": inputs,
            "files": files,
            "gaps": gaps_in(_times(lines[inputs[0]])),
        }
        details["parts"] = {name: [(part.name, part.index.details) for part in line] for name, line in lines.items()}
        details["bounds"] = {name: [0, *accumulate(part.index.length for part in line)] for name, line in lines.items()}
        return FileIndex(details["bounds"][inputs[0]][-1], details)

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        folder = _folder(path)
        rows = {}
        for variable in index.details["parts"]:
            pieces = []
            for name, its_index, its_frames in _pieces(index, variable, frames):
                _check_unchanged(folder / name, *index.details["files"][name])
                pieces.append(self._reader(variable).read(folder / name, its_index, its_frames).data)
            rows[variable] = np.concatenate(pieces)
        data = np.empty(len(frames), self.layout(index))
        inputs = [rows[name] for name in index.details["inputs"]]
        (data["input"] if self.target else data)[...] = np.stack(inputs, 1) if self.has_channels else inputs[0]
        if self.target:
            data["target"] = rows[self.target]
        return Frames(data, frames)

    def wants(self, path: StoredPath, index: FileIndex, frames: Ints) -> Iterable[Want]:
        for variable in index.details["parts"]:
            for name, its_index, its_frames in _pieces(index, variable, frames):
                yield from self._reader(variable).wants(_folder(path) / name, its_index, its_frames)

    def _named(self) -> list[str]:
        return [*self.inputs, *filter(None, [self.target])]

    def _files(self, folder: AnyPath) -> list[str]:
        """Lists a series' files by name, with 2.nc before 10.nc."""
        if isinstance(folder, Path) and not folder.is_dir():
            raise BadFile(folder, "not a folder, as data.join needs" if folder.exists() else "missing")
        subfolders = {"", *self._named()}
        names = [name for name in find_files(folder, self.suffixes) if os.path.dirname(name) in subfolders]
        return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))

    def _parts(self, folder: AnyPath, names: Iterable[str]) -> dict[str, list[SeriesPart]]:
        parts = defaultdict(list)

        def look(name: str, file: Any) -> None:
            for variable in self._named() if self.inputs else data_variables(file):
                if has_variable(file, variable):
                    reader = self._reader(variable)
                    axes = read_axes(*reader._variables(folder / name, file)["input"][0])
                    parts[variable].append(SeriesPart(name, reader._index(folder / name, file), axes))

        for name in names:
            try:
                self._open(folder / name, partial(look, name), keep=False)
            except BadFile as error:  # without one of its files, the series would skip some time
                raise BadFile(folder, f"{name}: {error.reason}") from None
        return parts

    @cached_property
    def _readers(self) -> dict[str, NetCDFReader]:
        return {}

    def _reader(self, variable: str) -> NetCDFReader:
        if variable not in self._readers:
            share = self.buffer_mb / (max(len(self.inputs), 1) + bool(self.target))
            self._readers[variable] = PartReader(variable=variable, dimension=self.dimension, buffer_mb=share)
        return self._readers[variable]


class PartReader(NetCDFReader):
    maps_are_rows = True


def _folder(path: Any) -> Any:
    if isinstance(path, StoredPath):
        return path.parent if path.name == ROOT else path
    return Path(path)


def _digest(lines: Iterable[str]) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode("\n".join(lines)))


def _times(line: list[SeriesPart]) -> np.ndarray | None:
    times = [part.axes.times for part in line if part.axes.times is not None]
    return np.concatenate(times) if len(times) == len(line) else None


def _in_order(path: AnyPath, variable: str, parts: list[SeriesPart]) -> list[SeriesPart]:
    """Orders a variable's files by time if every file gives one, and otherwise leaves them in order of name."""
    for part in parts:
        if part.index.details["fields"] != parts[0].index.details["fields"]:
            raise BadFile(path, f'"{variable}" has another shape or type in {part.name} than in {parts[0].name}')
    if _times(parts) is None:
        return parts
    timed = sorted(((part.axes.times or [], part) for part in parts), key=lambda pair: pair[0][0])
    for (times, part), (next_times, next_part) in pairwise(timed):
        if next_times[0] <= times[-1]:
            fix = "Give each series a folder of its own"
            raise BadFile(path, f'{part.name} and {next_part.name} have "{variable}" for the same time. {fix}')
    return [part for _, part in timed]


def _check_alike(
    path: AnyPath, names: tuple[str, str], one: list[SeriesPart], other: list[SeriesPart], *, same_grid: bool
) -> None:
    both = '"{}" and "{}"'.format(*names)
    counts = [sum(part.index.length for part in line) for line in (one, other)]
    if counts[0] != counts[1]:
        raise BadFile(path, f"{both} have {counts[0]:,} and {counts[1]:,} rows. Is a file missing?")
    times, other_times = _times(one), _times(other)
    if times is not None and other_times is not None:
        apart = np.flatnonzero(abs(times - other_times) > 1)
        if apart.size:
            raise BadFile(path, f"{both} are for different times, from row {apart[0]} on")
    if same_grid and not one[0].axes.same_grid(other[0].axes):
        raise BadFile(path, f"{both} lie on different grids in {one[0].name} and {other[0].name}")


def _pieces(index: FileIndex, variable: str, frames: Ints) -> Iterator[tuple[str, FileIndex, Ints]]:
    """Yields the files that hold these rows of the series, each with its index and its own rows."""
    bounds = index.details["bounds"][variable]
    places = np.array([bisect_right(bounds, frame) - 1 for frame in frames.tolist()])
    for place in np.unique(places).tolist():
        name, details = index.details["parts"][variable][place]
        yield name, FileIndex(bounds[place + 1] - bounds[place], details), frames[places == place] - bounds[place]


def _stamped(path: AnyPath) -> tuple[str, str]:
    """Returns a file's stamp and its fingerprint."""
    stamp = file_stamp(path)
    return stamp, _fingerprint(path, stamp)


@lru_cache(maxsize=2**16)
def _fingerprint(path: AnyPath, stamp: str) -> str:
    return file_fingerprint(path)


def _check_unchanged(path: AnyPath, stamp: str, fingerprint: str) -> None:
    with suppress(BadFile):
        if file_stamp(path) == stamp or _stamped(path)[1] == fingerprint:
            return
    raise changed(path)
