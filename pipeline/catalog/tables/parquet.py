"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pipeline.catalog.reading import reading
from pipeline.catalog.tables.files import check_size
from pipeline.catalog.tables.header import Expected
from pipeline.catalog.tables.sheet import Sheet
from pipeline.common.transient import raise_if_transient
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
        raise_if_transient(path, error)
        raise BadFile(path, f"not readable as Parquet ({str(error)[:120]})") from None


def column_values(column: Any) -> np.ndarray:
    """Returns a column as an array, with an axis for each level of lists.

    Times become seconds, and ragged lists become objects.
    """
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


def read_parquet(path: AnyPath, encoding: str, expected: Expected) -> Sheet:
    reading().opened.add(path)
    try:
        with open_parquet(path) as file:
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            cells = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
            check_size(path, sum(group.total_byte_size for group in groups), cells)
            table = file.read(use_threads=False)
            names = [name for name in table.column_names if name != "__index_level_0__"]  # pandas's row numbers
            columns = [_column(table[name], expected) for name in names]
    except BadFile as error:
        raise UserError(f"{path} is {error.reason}.") from None
    return Sheet(str(path), names, columns, f"{path}, row ", range(1, len(table) + 1), is_typed=True)


def _column(column: Any, expected: Expected) -> Any:
    values = column_values(column) if expected.of_numbers else None
    return values if values is not None and values.dtype.kind in "biuf" else column.to_pylist()
