"""JSON, JSON Lines, Parquet and workbooks. Their values become the text that a CSV would hold, and go the same way."""

import datetime
import io
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.tables import HEADER_WITHIN, Columns, Table, make_table, places_of, plain_name, read_text
from pipeline.errors import UserError, missing_extra
from pipeline.stores import AnyPath

WRAPPERS = ("database", "data", "videos", "annotations", "items", "rows", "records")
Records = list[tuple[str, Any]]  # each after its place for messages


def read_json(path: AnyPath, encoding: str, columns: Columns) -> Table:
    """JSON or JSON Lines, because libraries write either under both names."""
    text = read_text(path, encoding)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    by_line = all(line.strip().startswith("{") and line.strip().endswith("}") for _, line in lines[:2])
    if by_line and (len(lines) > 1 or path.suffix.lower() != ".json"):
        records = [(f"{path}, line {number}", _parsed(line, path, number)) for number, line in lines]
    else:
        records = _records(str(path), _parsed(text, path, 1), columns["path"])
    return _of_records(path, records, columns)


def _parsed(text: str, path: AnyPath, first_line: int) -> Any:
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


def read_parquet(path: AnyPath, encoding: str, columns: Columns) -> Table:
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


def _of_records(path: AnyPath, records: Records, columns: Columns) -> Table:
    if odd := next((where for where, record in records if not isinstance(record, dict)), None):
        raise UserError(f'{odd}: expected an object, such as {{"path": "a.mp4", "label": "wave"}}.')
    header = list(dict.fromkeys(name for _, record in records for name in record)) or [columns["path"][0]]
    if "path" not in places_of(header, columns):
        raise _no_path(path, header)
    rows = ((where, [cell_text(record.get(name)) for name in header]) for where, record in records)
    return make_table(str(path), header, rows, columns)


def read_workbook(path: AnyPath, encoding: str, columns: Columns) -> Table:
    """The one sheet that has a column of files. Its header may lie below a title."""
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("xlsx", "openpyxl") from None
    content, sheets = io.BytesIO(path.read_bytes()), {}
    try:
        for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
            sheets[sheet.title] = [list(map(_shown, row)) or [""] for row in sheet.iter_rows()]
    except Exception as error:  # the zip, the XML and the library each have their own kinds
        raise UserError(f"{path} is not readable as a workbook ({str(error)[:120]}).") from None
    tables = {}
    for name, values in sheets.items():
        rows = [(f"{path}, {name}, row {at}", row) for at, row in enumerate(values, 1)]
        roles = [places_of(cells, columns) for _, cells in rows[:HEADER_WITHIN]]
        if headers := [(len(places), at) for at, places in enumerate(roles) if "path" in places]:
            _, top = max(headers, key=lambda header: header[0])
            tables[name] = make_table(*rows[top], rows[top + 1 :], columns)
    if not tables:
        raise _no_path(path, next((row for rows in sheets.values() for row in rows if any(row)), []))
    if len(tables) > 1:
        raise UserError(
            f"{path} has a table on several sheets: {', '.join(tables)}. "
            "Keep one, with a split column if you need one, or save each as a file of its own."
        )
    return tables.popitem()[1]


def _shown(cell: Any) -> str:
    """A sheet takes a typed 1:02 for 62 minutes, but shows it as typed. So it is 62 seconds, as in a CSV."""
    value = cell.value
    if isinstance(value, datetime.time) and re.fullmatch(r"hh?:mm(;@)?", cell.number_format, re.IGNORECASE):
        return f"{value.hour}:{value.minute:02}"
    return cell_text(value)


def _no_path(path: AnyPath, header: Iterable[str]) -> UserError:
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
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
}
