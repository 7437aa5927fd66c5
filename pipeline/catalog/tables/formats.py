"""The reader of each kind of file that is not text. To add a format, write one that returns a `Sheet`."""

from pipeline.catalog.tables.json import read_json
from pipeline.catalog.tables.parquet import read_parquet
from pipeline.catalog.tables.xlsx import read_workbook

READERS = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    ".parquet": read_parquet,
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
}
