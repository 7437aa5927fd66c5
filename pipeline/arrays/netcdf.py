"""Rows of a NetCDF variable, unpacked by netCDF4 as the CF conventions say.

Rows are served from blocks: whole slices that follow the file's chunks, of which each worker keeps the latest.
A file is open only while one block is read, so no handle ever crosses a fork.
"""

import re
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat

from pipeline.arrays.netcdf_files import import_netcdf4, with_file
from pipeline.errors import BadFile, UserError
from pipeline.files import passing_trouble
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints

BLOCK_BYTES = 2**21
MAX_BLOCK_BYTES = 2**26  # a taller chunk is read in parts
MASKING = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}
SPATIAL_NAME = r"(nav_|grid_|[rn])?(lat|lon)(itude|gitude)?(_?\d)?|n?[xy]|south_north|west_east|(north|east)ing"
# What a fill value, or one out of the valid range, becomes. On the command line, Hydra reads nan as a float.
Missing = Annotated[Literal["nan", "error"] | float, BeforeValidator(lambda value: "nan" if value != value else value)]


class NetCDFReader(Reader):
    suffixes = (".nc", ".nc4", ".cdf", ".netcdf")

    variable: str
    target: str | None = None
    dimension: str | None = None  # the one that counts samples; None: the variable's first
    missing: Missing = "nan"
    buffer_mb: PositiveFloat = Field(512, repr=False)

    def index(self, path: Path) -> FileIndex:
        return with_file(path, partial(self._index, path))

    def dimensions(self, path: Path) -> tuple[str, dict[str, bool]]:
        """The dimension that counts samples, and whether each of the input's dimensions is an axis of a map."""

        def look(file: Any) -> tuple[str, dict[str, bool]]:
            variable, axis = self._variables(path, file)["input"]
            return variable.dimensions[axis], {name: _is_spatial(variable, name) for name in variable.dimensions}

        return with_file(path, look)

    def _index(self, path: Path, file: Any) -> FileIndex:
        variables = self._variables(path, file)
        source, axis = variables["input"]
        if (length := source.shape[axis]) == 0:
            raise BadFile(path, "no rows")
        # The last row shows the unpacked dtype, and whether the file has its end.
        rows = {name: _slice(*found, length - 1, length) for name, found in variables.items()}
        if file.data_model.startswith("NETCDF3"):  # whose library reads zeros past the end of a file
            declared = sum(each.size * each.dtype.itemsize for each in file.variables.values())
            if path.stat().st_size < declared:
                raise BadFile(path, "truncated")
        chunks = source.chunking()
        row_bytes = max(1, sum(row.nbytes for row in rows.values()))
        chunk = min(chunks[axis] if isinstance(chunks, list) else 1, max(1, MAX_BLOCK_BYTES // row_bytes))
        fields = [(name, row.dtype.name, row.shape[1:]) for name, row in rows.items()]
        return FileIndex(length, {"fields": fields, "block": chunk * max(1, BLOCK_BYTES // (chunk * row_bytes))})

    def layout(self, index: FileIndex) -> np.dtype:
        record = np.dtype([(name, dtype, tuple(shape)) for name, dtype, shape in index.details["fields"]])
        return record if self.target else record["input"]

    def read(self, path: Path, index: FileIndex, frames: Ints) -> Frames:
        size = index.details["block"]
        numbers = frames // size
        bounds = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(frames)]
        with passing_trouble(path):
            parts = [
                self._block(path, index, int(numbers[begin]) * size).take(frames[begin:end] % size, axis=0)
                for begin, end in pairwise(bounds)
            ]
            return Frames(parts[0] if len(parts) == 1 else np.concatenate(parts), frames)

    def finish(self, path: Path, frames: Frames) -> Frames:
        data, missing = np.asarray(frames.data), 0
        for values in [data["input"], data["target"]] if self.target else [data]:
            if (gaps := np.isnan(values)).any():
                if self.missing == "error":
                    row = frames.numbers[np.argwhere(gaps)[0, 0]]
                    raise UserError(f"{path}: row {row} has a missing value. Set data.missing to nan or a number.")
                values[gaps] = float(self.missing)
                missing += int(gaps.sum())
        return Frames(data, frames.numbers, {**frames.counts, "missing_values": missing} if missing else frames.counts)

    @cached_property
    def _blocks(self) -> dict[tuple[Path, int], np.ndarray]:
        return {}

    def _block(self, path: Path, index: FileIndex, begin: int) -> np.ndarray:
        block = self._blocks.pop((path, begin), None)
        if block is None:
            end = min(begin + index.details["block"], index.length)
            block = with_file(path, partial(self._read_block, path, self.layout(index), begin, end))
            room = self.buffer_mb * 1e6 - block.nbytes - sum(kept.nbytes for kept in self._blocks.values())
            while room < 0 and self._blocks:
                room += self._blocks.pop(next(iter(self._blocks))).nbytes
        self._blocks[path, begin] = block  # the dict is in order of last use
        return block

    def _read_block(self, path: Path, layout: np.dtype, begin: int, end: int, file: Any) -> np.ndarray:
        block = np.empty(end - begin, layout)
        for name, found in self._variables(path, file).items():
            (block[name] if self.target else block)[...] = _slice(*found, begin, end)
        return block

    def _variables(self, path: Path, file: Any) -> dict[str, tuple[Any, int]]:
        """The input and the target, each with its sample axis."""
        found, dimension = {}, self.dimension
        for field, name in {"input": self.variable, "target": self.target}.items():
            if name is None:
                continue
            try:
                variable = file[name]
            except (IndexError, KeyError):
                raise BadFile(
                    path, f'no variable "{name}". It has: {", ".join([*file.variables, *file.groups])}'
                ) from None
            if isinstance(variable, import_netcdf4().Dataset):
                inside = ", ".join(f"{name}/{each}" for each in [*variable.variables, *variable.groups])
                raise BadFile(path, f'"{name}" is a group, and not a variable. It has: {inside or "nothing"}')
            if np.dtype(variable.dtype).kind not in "iuf" or not variable.dimensions:
                raise BadFile(path, f'"{name}" is not an array of numbers')
            if isinstance(variable.datatype, import_netcdf4().VLType):
                raise BadFile(path, f'"{name}" is a variable-length array. Pad its rows to one length')
            if variable.dtype.itemsize == 1 and not MASKING & set(variable.ncattrs()):
                variable.set_auto_mask(False)  # some versions of netCDF4 take a plain byte of 255 for a gap
            dimension = dimension or variable.dimensions[0]
            if dimension not in variable.dimensions:
                raise BadFile(path, f'"{name}" has no dimension "{dimension}", only {", ".join(variable.dimensions)}')
            found[field] = variable, variable.dimensions.index(dimension)
        return found


def _is_spatial(variable: Any, dimension: str) -> bool:
    """By its name, or by what the CF conventions say of its coordinates."""
    coordinates = variable.group().variables.get(dimension)
    axis, units = (str(getattr(coordinates, name, "")) for name in ("axis", "units"))
    return bool(
        re.fullmatch(SPATIAL_NAME, dimension, re.I) or axis in ("X", "Y") or re.match(r"degrees?_[NEne]", units)
    )


def _slice(variable: Any, axis: int, begin: int, end: int) -> np.ndarray:
    """Unpacked rows as floats, with NaN for what is missing."""
    values: Any = np.ma.asarray(variable[(slice(None),) * axis + (slice(begin, end),)])
    return np.moveaxis(values.astype(np.result_type(values.dtype, np.float32), copy=False).filled(np.nan), axis, 0)
