"""Reads rows of a NetCDF variable, which netCDF4 unpacks according to the CF conventions.

Rows are read in blocks that are aligned with the file's chunks, and each worker caches the most recently used blocks. A
file is open only while one block is read, so no handle ever crosses a fork.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat

from pipeline.arrays.netcdf_files import with_file
from pipeline.arrays.netcdf_variables import checked_variable, data_variables, is_scene, is_spatial, time_gaps
from pipeline.common.transient import transient_errors
from pipeline.errors import BadFile, UserError
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stat

BLOCK_BYTES = 2**21
MAX_BLOCK_BYTES = 2**26  # a larger chunk is read in parts
WHOLE = "none"  # data.dimension=none makes each file one row
CONTENT = -1  # the key under which the block cache holds the raw bytes of a file from a store
# What a fill value, or one out of the valid range, becomes. On the command line, Hydra reads nan as a float.
Missing = Annotated[Literal["nan", "error"] | float, BeforeValidator(lambda value: "nan" if value != value else value)]
Variables = str | tuple[str, ...]
VariableAndAxis = tuple[Any, int | None]  # a variable, and the axis that counts its samples, if it has more than one
T = TypeVar("T")


class NetCDFReader(Reader):
    suffixes = (".nc", ".nc4", ".cdf", ".netcdf")
    reads_stores = True
    maps_are_rows: ClassVar[bool] = False  # whether a variable that is a single map counts as one row by default

    variable: Variables | None = None  # several become channels, on a row's first axis. None takes the only one.
    target: str | None = None
    dimension: str | None = None  # the dimension that counts samples. None takes the variable's first.
    missing: Missing = "nan"
    buffer_mb: PositiveFloat = Field(512, repr=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.variable,) if isinstance(self.variable, str) else self.variable or ()

    @property
    def has_channels(self) -> bool:
        return isinstance(self.variable, tuple) and bool(self.variable)

    def index(self, path: AnyPath) -> FileIndex:
        return self._open(path, partial(self._index, path), keep=False)

    def dimensions(self, path: AnyPath) -> tuple[str, dict[str, bool]]:
        """Returns the dimension that counts samples, and whether each dimension of the input is spatial."""

        def look(file: Any) -> tuple[str, dict[str, bool]]:
            variable, axis = self._variables(path, file)["input"][0]
            spatial = {name: is_spatial(variable, name) for name in variable.dimensions}
            return WHOLE if axis is None else variable.dimensions[axis], spatial

        return self._open(path, look, keep=False)

    def _index(self, path: AnyPath, file: Any) -> FileIndex:
        variables = self._variables(path, file)
        source, axis = variables["input"][0]
        length = 1 if axis is None else source.shape[axis]
        if length == 0:
            raise BadFile(path, "no rows")
        # Reading the last row gives the unpacked dtype, and shows whether the file is complete.
        rows = {
            field: self._rows(field, field_variables, length - 1, length)
            for field, field_variables in variables.items()
        }
        if file.data_model.startswith("NETCDF3"):  # the library reads zeros past the end of such a file
            declared = sum(variable.size * variable.dtype.itemsize for variable in file.variables.values())
            if file_stat(path).size < declared:
                raise BadFile(path, "truncated")
        chunks = source.chunking()
        row_bytes = max(1, sum(row.nbytes for row in rows.values()))
        chunk_rows = chunks[axis] if isinstance(chunks, list) and axis is not None else 1
        chunk = min(chunk_rows, max(1, MAX_BLOCK_BYTES // row_bytes))
        fields = [(name, row.dtype.name, row.shape[1:]) for name, row in rows.items()]
        details = {"fields": fields, "block": chunk * max(1, BLOCK_BYTES // (chunk * row_bytes))}
        details["gaps"] = time_gaps(source, axis)
        return FileIndex(length, details if self.inputs else details | {"inputs": [source.name]})

    def layout(self, index: FileIndex) -> np.dtype:
        record = np.dtype([(name, dtype, tuple(shape)) for name, dtype, shape in index.details["fields"]])
        return record if self.target else record["input"]

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        size = index.details["block"]
        numbers = frames // size
        bounds = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(frames)]
        with transient_errors(path):
            parts = [
                self._block(path, index, int(numbers[begin]) * size).take(frames[begin:end] % size, axis=0)
                for begin, end in pairwise(bounds)
            ]
            return Frames(parts[0] if len(parts) == 1 else np.concatenate(parts), frames)

    def finish(self, path: AnyPath, frames: Frames) -> Frames:
        data = np.asarray(frames.data)
        missing = 0
        for values in [data["input"], data["target"]] if self.target else [data]:
            gaps = np.isnan(values)
            if gaps.any():
                if self.missing == "error":
                    row = frames.numbers[np.argwhere(gaps)[0, 0]]
                    raise UserError(f"{path}: row {row} has a missing value. Set data.missing to nan or a number.")
                values[gaps] = float(self.missing)
                missing += int(gaps.sum())
        return Frames(data, frames.numbers, {**frames.counts, "missing_values": missing} if missing else frames.counts)

    @cached_property
    def _blocks(self) -> dict[tuple[AnyPath, int], np.ndarray]:
        return {}

    def _block(self, path: AnyPath, index: FileIndex, begin: int) -> np.ndarray:
        block = self._blocks.pop((path, begin), None)
        if block is None:
            end = min(begin + index.details["block"], index.length)
            block = self._open(path, partial(self._read_block, path, self.layout(index), begin, end))
            self._make_room(block.nbytes)
        self._blocks[path, begin] = block  # the dict is in order of last use
        return block

    def _make_room(self, size: int) -> None:
        room = self.buffer_mb * 1e6 - size - sum(kept.nbytes for kept in self._blocks.values())
        while room < 0 and self._blocks:
            room += self._blocks.pop(next(iter(self._blocks))).nbytes

    def _open(self, path: AnyPath, use: Callable[[Any], T], *, keep: bool = True) -> T:
        """Calls `use` with the open file. A file in a store is fetched whole, and `keep` caches its bytes."""
        if isinstance(path, Path):
            return with_file(path, use)
        content = self._blocks.pop((path, CONTENT), None)
        if content is None:
            size = file_stat(path).size
            if size > self.buffer_mb * 1e6 / 2:
                raise UserError(
                    f"{path} has {size / 1e6:,.0f} MB, and from an archive or a bucket it is read whole. Raise "
                    "data.buffer_mb to twice that (with data.join, for each variable), or copy the files to a disk."
                )
            content = np.frombuffer(path.read_bytes(), np.uint8)
            self._make_room(size)
        if keep:
            self._blocks[path, CONTENT] = content
        return with_file(path, use, content)

    def _read_block(self, path: AnyPath, layout: np.dtype, begin: int, end: int, file: Any) -> np.ndarray:
        block = np.empty(end - begin, layout)
        for field, variables in self._variables(path, file).items():
            (block[field] if self.target else block)[...] = self._rows(field, variables, begin, end)
        return block

    def _rows(self, field: str, variables: list[VariableAndAxis], begin: int, end: int) -> np.ndarray:
        rows = [_slice(*variable_and_axis, begin, end) for variable_and_axis in variables]
        return np.stack(rows, 1) if field == "input" and self.has_channels else rows[0]

    def _variables(self, path: AnyPath, file: Any) -> dict[str, list[VariableAndAxis]]:
        """Finds the variables of the input's channels, and that of the target."""
        names = self.inputs or [name for name in data_variables(file) if name != self.target]
        if not self.inputs and len(names) != 1:
            has = ", ".join([*data_variables(file), *file.groups]) or "none"
            raise BadFile(path, f"it does not have just one variable, so set data.variable. It has: {has}")
        inputs = [checked_variable(path, file, name) for name in names]
        for name, variable in zip(names, inputs):
            if variable.dimensions != inputs[0].dimensions:
                raise BadFile(path, f'"{names[0]}" and "{name}" have different dimensions, so they cannot be channels')
        fields = {"input": inputs} | ({"target": [checked_variable(path, file, self.target)]} if self.target else {})
        if self.dimension == WHOLE or (self.maps_are_rows and not self.dimension and is_scene(inputs[0])):
            return {field: [(variable, None) for variable in variables] for field, variables in fields.items()}
        dimension = self.dimension or next(iter(inputs[0].dimensions), None)
        for variable, *_ in fields.values():
            if not variable.dimensions:
                raise BadFile(path, f'"{variable.name}" is not an array of numbers')
            if dimension not in variable.dimensions:
                has = ", ".join(variable.dimensions)
                raise BadFile(path, f'"{variable.name}" has no dimension "{dimension}", only {has}')
        return {
            field: [(variable, variable.dimensions.index(dimension)) for variable in variables]
            for field, variables in fields.items()
        }


def _slice(variable: Any, axis: int | None, begin: int, end: int) -> np.ndarray:
    """Reads unpacked rows as floats, with NaN for what is missing."""
    values: Any = np.ma.asarray(variable[... if axis is None else (slice(None),) * axis + (slice(begin, end),)])
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False).filled(np.nan)
    return values[None] if axis is None else np.moveaxis(values, axis, 0)
