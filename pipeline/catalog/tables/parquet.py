"""Parquet files."""

import io

from pipeline.catalog.tables.base import Columns, Sheet
from pipeline.catalog.tables.typed import sheet_of
from pipeline.errors import UserError, missing_extra
from pipeline.storage.base import AnyPath


def read_parquet(path: AnyPath, encoding: str, columns: Columns) -> Sheet:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("parquet", "pyarrow") from None
    try:  # without threads, because workers are forked later
        rows = pyarrow.parquet.ParquetFile(io.BytesIO(path.read_bytes())).read(use_threads=False).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not readable as Parquet ({str(error)[:120]}).") from None
    for row in rows:
        row.pop("__index_level_0__", None)  # pandas's row numbers
    return sheet_of(str(path), [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)])
