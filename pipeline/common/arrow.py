"""Converts between Arrow's arrays and Python's or NumPy's, without Arrow's threads and without pandas.

`pyarrow.array` and `to_numpy` import pandas wherever it is installed, which takes longer than opening a catalog.
"""

import os
from array import array
from collections.abc import Iterable, Mapping
from typing import BinaryIO, TypeAlias

import numpy as np

# Workers are forked, so Arrow's allocator must not start its background thread. It reads this once, on import.
_ALLOCATOR_OPTIONS = "JE_ARROW_MALLOC_CONF"
_user_has_options = _ALLOCATOR_OPTIONS in os.environ
os.environ.setdefault(_ALLOCATOR_OPTIONS, "background_thread:false")
import pyarrow as pa  # noqa: E402

if not _user_has_options:
    del os.environ[_ALLOCATOR_OPTIONS]

Array: TypeAlias = pa.Array
Table: TypeAlias = pa.RecordBatch  # a table whose columns are in one piece each


def binary_array(values: Iterable[bytes]) -> Array:
    """Packs byte strings into one buffer. It takes them one at a time, so they need not all exist at once."""
    data = bytearray()
    offsets = array("q", [0])
    for value in values:
        data += value
        offsets.append(len(data))
    return Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def from_numpy(numbers: np.ndarray) -> Array:
    """Returns an Arrow array that shares the memory of these numbers."""
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def to_numpy(numbers: Array, dtype: type) -> np.ndarray:
    """Returns a NumPy array that shares the memory of these numbers."""
    return np.frombuffer(numbers.buffers()[1] or b"", dtype)[numbers.offset :][: len(numbers)]


def concatenate(arrays: list[Array]) -> Array:
    """Puts arrays of one type end to end."""
    return pa.concat_arrays(arrays, memory_pool=pa.system_memory_pool())


def table_of(columns: Mapping[str, Array]) -> Table:
    """Returns a table with these columns."""
    return Table.from_arrays(list(columns.values()), names=list(columns))


def write_table(table: Table, file: BinaryIO) -> None:
    """Appends the table to an open binary file, in Arrow's stream format."""
    with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        writer.write_batch(table)


def read_table(memory: memoryview) -> Table:
    """Returns the table that `write_table` wrote at the start of this memory, without copying it."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(pa.py_buffer(memory), options=options).read_next_batch()
