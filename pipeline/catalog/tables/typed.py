"""Typed values become the text that a CSV would hold, and then go the same way."""

import datetime
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.catalog.tables.base import Record, Sheet
from pipeline.errors import UserError

Records = list[tuple[str, Any]]  # each after its place for messages


def sheet_of(where: str, records: Records) -> Sheet:
    if odd := next((place for place, record in records if not isinstance(record, Mapping)), None):
        raise UserError(f'{odd}: expected an object, such as {{"path": "a.mp4", "label": "wave"}}.')
    names = list(dict.fromkeys(name for _, record in records for name in record))
    rows = [Record(place, [cell_text(record.get(name)) for name in names]) for place, record in records]
    return Sheet(where, list(map(str, names)), rows)


def cell_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # a workbook has no other whole numbers
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=_plain)
    return str(value).strip()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
