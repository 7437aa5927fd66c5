"""JSON and JSON Lines, in the layouts that people and pandas write."""

from collections.abc import Collection, Mapping
from typing import Any

from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.tables.base import OWN_ROWS
from pipeline.catalog.tables.files import parse_json, read_text
from pipeline.catalog.tables.header import Expected, plain_name
from pipeline.catalog.tables.sheet import Records, Sheet, sheet_of
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

WRAPPERS = ("database", "data", "videos", "annotations", "items", "rows", "records")


def read_json(path: AnyPath, encoding: str, expected: Expected) -> Sheet:
    """Reads JSON or JSON Lines, because libraries write either under both names."""
    text = read_text(path, encoding)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    by_line = all(line.strip().startswith("{") and line.strip().endswith("}") for _, line in lines[:2])
    if by_line and (len(lines) > 1 or path.suffix.lower() != ".json"):
        records = [(f"{path}, line {number}", parse_json(line, path, number)) for number, line in lines]
    else:
        records = _records(str(path), parse_json(text, path, 1), next(iter(expected.columns.values())))
    return sheet_of(str(path), records)


def _records(where: str, value: Any, path_names: Collection[str]) -> Records:
    """Finds the rows in a list of objects, in an object by video or by split, or in any of pandas's layouts."""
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
        cells = {
            name: dict(enumerate(column)) if isinstance(column, list) else column for name, column in value.items()
        }
        cells = {name: column for name, column in cells.items() if isinstance(column, dict)}
        return _records(
            where, [{name: column.get(at) for name, column in cells.items()} for at in cells[key]], path_names
        )
    if wrapper := next((name for name in WRAPPERS if isinstance(value.get(name), list | dict)), None):
        if wrapper != "annotations" and "annotations" in value:
            raise UserError(
                f'{where} has both "{wrapper}" and "annotations". Join them into one list of rows. {OWN_ROWS}'
            )
        return _records(where, value[wrapper], path_names)
    records = []
    for name, content in value.items():
        place = f'{where}, entry "{name}"'
        if name.lower() in SPLITS and isinstance(content, list | dict):
            inside = _records(place, content, path_names)
            records += [(at, {"split": name} | row if isinstance(row, dict) else row) for at, row in inside]
            continue
        several = isinstance(content, list) and content and all(isinstance(row, dict) for row in content)
        if not isinstance(content, dict) and not several:  # {"a.mp4": "wave"}
            content = {"label": None if content == [] else content}
        for row in content if several else [content]:
            records.append((place, row if _path_key(row, path_names) else {next(iter(path_names)): name} | row))
    return records


def _path_key(record: Mapping[str, Any], path_names: Collection[str]) -> str | None:
    return next((key for key in record if plain_name(key) in path_names), None)
