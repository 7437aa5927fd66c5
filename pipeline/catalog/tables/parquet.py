"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pipeline.catalog.tables.base import Columns, Sheet
from pipeline.catalog.tables.typed import sheet_of
from pipeline.common.transient import raise_if_passing
from pipeline.errors import BadFile, UserError
from pipeline.storage.base import AnyPath


@contextmanager
def open_parquet(path: AnyPath, metadata: Any = None) -> Iterator[Any]:
    """Yields a `ParquetFile`. Read it with `use_threads=False`, because workers are forked later."""
    import pyarrow.parquet  # which takes a while

    try:
        with path.open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file, metadata=metadata, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise_if_passing(path, error)
        raise BadFile(path, f"not readable as Parquet ({str(error)[:120]})") from None


def column_values(column: Any) -> np.ndarray:
    """A column as an array, with an axis for each level of lists. Times become seconds, and ragged lists objects."""
    import pyarrow.compute

    values = column.combine_chunks()
    values = values.storage if isinstance(values, pyarrow.ExtensionArray) else values
    shape = [len(values)]
    while isinstance(values, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        lengths = pyarrow.compute.list_value_length(values).unique().to_pylist()
        if len(lengths) != 1 or lengths == [None]:
            return np.empty(shape[0], object)
        shape.append(lengths[0])
        values = values.flatten()
    array = values.to_numpy(zero_copy_only=False).reshape(shape)
    array = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
    return array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array


def read_parquet(path: AnyPath, encoding: str, columns: Columns) -> Sheet:
    try:
        with open_parquet(path) as file:
            rows = file.read(use_threads=False).to_pylist()
    except BadFile as error:
        raise UserError(f"{path} is {error.reason}.") from None
    for row in rows:
        row.pop("__index_level_0__", None)  # pandas's row numbers
    return sheet_of(str(path), [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)])
