"""The one way to read a table. To add a format, write a function that returns a `Sheet`."""

from pipeline.catalog.tables.base import OWN_ROWS
from pipeline.catalog.tables.csv import read_csv
from pipeline.catalog.tables.header import Expected
from pipeline.catalog.tables.json import read_json
from pipeline.catalog.tables.parquet import read_parquet
from pipeline.catalog.tables.sheet import Sheet
from pipeline.catalog.tables.xlsx import read_workbook
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

READERS = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    ".parquet": read_parquet,
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
}
NO_TABLES = {
    **dict.fromkeys([".srt", ".vtt", ".ass", ".ssa"], "subtitles"),
    **dict.fromkeys([".xml", ".eaf"], "XML"),
    **dict.fromkeys([".h5", ".hdf5", ".slp"], "HDF5"),
    ".mat": "MATLAB's data",
}


def read_sheet(path: AnyPath, encoding: str, expected: Expected) -> Sheet | None:
    """Reads a table in the format that its suffix shows. Returns None if a text file lacks the expected table."""
    suffix = path.suffix.lower()
    if suffix in NO_TABLES:
        raise UserError(f"{path} holds {NO_TABLES[suffix]} ({suffix}), and is no table. Export a CSV. {OWN_ROWS}")
    return READERS.get(suffix, read_csv)(path, encoding, expected)
