"""JSON, JSON Lines, Parquet and workbooks. Their values become the text that a CSV would hold, and go the same way."""

import datetime
import io
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.tables import HEADER_WITHIN, Columns, Table, make_table, places_of, plain_name, read_text
from pipeline.errors import UserError, missing_extra

WRAPPERS = ("database", "data", "videos", "annotations", "items", "rows", "records")
Records = list[tuple[str, Any]]  # each after its place for messages


def read_json(path: Path, encoding: str, columns: Columns) -> Table:
    """Also reads JSON Lines, which some libraries write under the name .json."""
    text = read_text(path, encoding)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    by_line = all(line.strip().startswith("{") and line.strip().endswith("}") for _, line in lines[:2])
    if path.suffix.lower() != ".json" or (by_line and len(lines) > 1):
        records = [(f"{path}, line {number}", _parsed(line, path, number)) for number, line in lines]
    else:
        records = _records(str(path), _parsed(text, path, 1), columns["path"])
    return _of_records(path, records, columns)


def _parsed(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)  # unlike orjson, it takes the NaN that Python writes for an empty cell
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {first_line + error.lineno - 1}: this is not JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path}, line {first_line}: this JSON is too deep, or has too long a number.") from None


def _records(where: str, value: Any, path_names: Collection[str]) -> Records:
    """The rows of a list of objects, of an object by video or by split, or of any of pandas's layouts."""
    if not isinstance(value, dict):
        rows = value if isinstance(value, list) else [value]
        if rows and all(isinstance(row, list) for row in rows):  # the first is the header
            rows = [dict(zip(map(str, rows[0]), row)) for row in rows[1:]]
        return [(f"{where}, entry {number}", row) for number, row in enumerate(rows, 1)]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return _records(where, [value["columns"], *value["data"]], path_names)
    if key := _path_key(value, path_names):
        if not isinstance(value[key], list | dict):
            return [(where, value)]
        cells = {name: dict(enumerate(each)) if isinstance(each, list) else each for name, each in value.items()}
        cells = {name: each for name, each in cells.items() if isinstance(each, dict)}
        return _records(where, [{name: each.get(at) for name, each in cells.items()} for at in cells[key]], path_names)
    if wrapper := next((name for name in WRAPPERS if isinstance(value.get(name), list | dict)), None):
        if wrapper != "annotations" and "annotations" in value:
            raise UserError(f'{where} has both "{wrapper}" and "annotations". Join them into one list of rows.')
        return _records(where, value[wrapper], path_names)
    records = []
    for name, each in value.items():
        place = f'{where}, entry "{name}"'
        if name.lower() in SPLITS and isinstance(each, list | dict):
            inside = _records(place, each, path_names)
            records += [(at, {"split": name} | row if isinstance(row, dict) else row) for at, row in inside]
            continue
        several = isinstance(each, list) and each and all(isinstance(row, dict) for row in each)
        if not isinstance(each, dict) and not several:  # {"a.mp4": "wave"}
            each = {"label": None if each == [] else each}
        for row in each if several else [each]:
            records.append((place, row if _path_key(row, path_names) else {next(iter(path_names)): name} | row))
    return records


def _path_key(record: Mapping[str, Any], path_names: Collection[str]) -> str | None:
    return next((key for key in record if plain_name(key) in path_names), None)


def read_parquet(path: Path, encoding: str, columns: Columns) -> Table:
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
    return _of_records(path, [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)], columns)


def _of_records(path: Path, records: Records, columns: Columns) -> Table:
    if odd := next((where for where, record in records if not isinstance(record, dict)), None):
        raise UserError(f'{odd}: expected an object, such as {{"path": "a.mp4", "label": "wave"}}.')
    header = list(dict.fromkeys(name for _, record in records for name in record)) or [columns["path"][0]]
    if "path" not in places_of(header, columns):
        raise _no_path(path, header)
    rows = ((where, [cell_text(record.get(name)) for name in header]) for where, record in records)
    return make_table(str(path), header, rows, columns)


def read_workbook(path: Path, encoding: str, columns: Columns) -> Table:
    """The one sheet that has a column of files. Its header may lie below a title."""
    try:
        import python_calamine
    except ImportError:
        raise missing_extra("xlsx", "python-calamine") from None
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise UserError(f"{path} is not readable as a workbook ({str(error)[:120]}).") from None
    tables = {}
    for name, values in sheets.items():
        rows = [(f"{path}, {name}, row {at}", list(map(cell_text, row))) for at, row in enumerate(values, 1)]
        roles = [places_of(cells, columns) for _, cells in rows[:HEADER_WITHIN]]
        if headers := [(len(places), at) for at, places in enumerate(roles) if "path" in places]:
            _, top = max(headers, key=lambda header: header[0])
            tables[name] = make_table(*rows[top], rows[top + 1 :], columns)
    if not tables:
        raise _no_path(path, next((map(cell_text, row) for rows in sheets.values() for row in rows if any(row)), []))
    if len(tables) > 1:
        raise UserError(
            f"{path} has a table on several sheets: {', '.join(tables)}. "
            "Keep one, with a split column if you need one, or save each as a file of its own."
        )
    return tables.popitem()[1]


def _no_path(path: Path, header: Iterable[str]) -> UserError:
    names = ", ".join(filter(None, header))[:200] or "nothing"
    return UserError(f"{path} has no column of files, only {names}. Name it with data.columns.path.")


def cell_text(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # a workbook has no other whole numbers
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value).strip()


READERS = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    ".parquet": read_parquet,
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook),
}
