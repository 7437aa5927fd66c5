"""A column that lists each video's steps, as in ActivityNet, COIN and YouCook2, becomes a row for each step.

With `steps` = `[{"segment": [1, 3], "label": "cut"}]`, the new columns are steps.start, steps.end and steps.label.
They come first for their roles, so `data.columns.label` can name either a step's key or one of the video's own.
"""

import json
import logging
from dataclasses import replace
from typing import Any

from pipeline.catalog.tables.base import OWN_ROWS, Exists
from pipeline.catalog.tables.columns import GUESSES
from pipeline.catalog.tables.header import AcceptedNames, places_of, plain_name
from pipeline.catalog.tables.sheet import Sheet, columns_by_key
from pipeline.errors import UserError

log = logging.getLogger(__name__)
PAIRS = ("segment", "span", "interval", "timestamp", "timestamps", "time")  # keys that hold a start and an end
STEP_ROLES = ("label", "start", "end", "duration")


def with_steps(sheet: Sheet, columns: AcceptedNames, exists: Exists, *, wanted: bool) -> tuple[Sheet, AcceptedNames]:
    """Expands a column of steps into a row for each step, and returns the sheet and its accepted names.

    If the videos have labels of their own, the steps are used only if named, or if `wanted` and labelled.
    """
    places = places_of(sheet.header, columns)
    for at, name in enumerate(sheet.header):
        is_free = at == places.get("label") or at not in places.values()
        cells = sheet.texts(at)
        first = next((cell for cell in cells if cell not in ("", "[]")), "")
        if not is_free or not first.startswith("[") or not first[1:].lstrip().startswith("{"):
            continue
        inner = _columns_within(name, columns, is_label=at == places.get("label"))
        step_places = places_of(_keys(name, first), inner)
        if "start" not in step_places or not step_places.keys() & {"end", "duration"}:
            continue
        has_label = places.get("label", at) != at
        if name != "annotations" and (has_label or not columns["label"]):  # which makes sense without the steps
            names_own_times = "start" in places and len(columns["start"]) == 1
            if not wanted or names_own_times or (has_label and "label" not in step_places):
                if has_label:
                    log.warning(f'{sheet.where}: the steps in "{name}" are not used. See data.columns.label={name}.')
                continue
        return _unnested(sheet, at, places["path"], exists), inner
    return sheet, columns


def _columns_within(name: str, columns: AcceptedNames, *, is_label: bool) -> AcceptedNames:
    accepted = {**columns, "label": GUESSES["label"]} if is_label else dict(columns)
    for role in STEP_ROLES:
        accepted[role] = [*(plain_name(name) + key for key in accepted[role]), *accepted[role]]
    return accepted


def _keys(name: str, cell: str) -> list[str]:
    try:
        return [f"{name}.{key}" for key in _spread(json.loads(cell)[0], strict=False)]
    except (ValueError, RecursionError):
        return []


def _spread(step: dict[str, Any], *, strict: bool = True) -> dict[str, Any]:
    """Returns the step with a start and an end in place of a pair."""
    spread: dict[str, Any] = {}
    for key, value in step.items():
        if key.lower() in PAIRS and isinstance(value, list):
            spread["start"], spread["end"] = value if strict else (None, None)
        else:
            spread[key] = value
    return spread


def _unnested(sheet: Sheet, at: int, path_at: int, exists: Exists) -> Sheet:
    name = sheet.header[at]
    rows, steps = [], []
    for row, cell in enumerate(sheet.texts(at)):
        try:
            row_steps = [_spread(step) for step in json.loads(cell or "[]")] or [{}]
        except (AttributeError, TypeError, ValueError, RecursionError):
            example = '[{"segment": [0.3, 0.6], "label": "Rock climbing"}]'
            raise UserError(f"{sheet.place(row)}: its {name} should be like {example}. {OWN_ROWS}") from None
        rows += [row] * len(row_steps)
        steps += row_steps
    columns = list(sheet.columns)
    columns[at] = [""] * len(sheet)
    # ActivityNet's own file leaves out the "v_" of its videos' names.
    columns[path_at] = [
        f"v_{path}" if not exists(path) and exists(f"v_{path}") else path for path in sheet.texts(path_at)
    ]
    added = {f"{name}.{key}": values for key, values in columns_by_key(sheet.where, steps).items()}
    return replace(sheet, columns=columns).take(rows).with_columns(added, hidden=at)
