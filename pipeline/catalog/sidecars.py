"""`NAME.txt` and `NAME.json` beside each file, which stand in for the columns of a table."""

import posixpath
from collections.abc import Collection, Sequence
from typing import Any

from pipeline.catalog.kept import kept_values
from pipeline.catalog.tables.cells import as_list
from pipeline.catalog.tables.files import parse_json, read_text
from pipeline.catalog.tables.header import plain_name
from pipeline.catalog.tables.sheet import are_texts, cell_text
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import find_files

SUFFIXES = (".txt", ".json")
# The text of a NAME.txt is the "caption", and fills any of the others that the JSON lacks.
OF_TEXT_FILE = ("caption", "text", "txt", "prompt", "description")


def with_sidecars(
    root: AnyPath,
    entries: Sequence[Entry],
    keep: Sequence[str],
    optional: Collection[str],
    encoding: str,
    keep_types: bool,
) -> list[Entry] | None:
    """Gives each entry the values named in `keep`, and as text any in `optional` that it has.

    Returns None if no file has one of the names in `keep`.
    """
    files = {path.casefold(): path for path in find_files(root, SUFFIXES)}
    names = list(dict.fromkeys([*keep, *optional]))
    rows = [_cells(root, entry.path, files, names, encoding) for entry in entries]
    readable = [cells for cells in rows if not isinstance(cells, str)]
    if entries and not readable:
        raise UserError(str(rows[0]))
    if any(not any(name in cells for cells in readable) for name in keep):
        return None
    kept: dict[str, Sequence[Any]] = {}
    for name in keep:
        values = [None if isinstance(cells, str) else cells.get(name) for cells in rows]
        texts = list(map(cell_text, values))
        is_caption = plain_name(name) in OF_TEXT_FILE and not any(map(as_list, texts))
        cells_with_places = [(entry.path, text) for entry, text in zip(entries, texts)]
        is_text = is_caption or (keep_types and are_texts(values))
        kept[name] = kept_values(cells_with_places, is_text=is_text, truths=keep_types)
    filled = []
    for at, (entry, cells) in enumerate(zip(entries, rows)):
        kept_cells = {name: column[at] for name, column in kept.items()}
        if isinstance(cells, str):
            filled.append(entry._replace(values=kept_cells, fault=cells.rstrip(".")))
            continue
        lacking = next((name for name in keep if name not in cells), None)
        fault = f'no "{lacking}" in a .txt or .json file beside it' if lacking else entry.fault
        filled.append(
            entry._replace(
                values={**entry.values, **{name: cell_text(cell) for name, cell in cells.items()}, **kept_cells},
                fault=fault,
            )
        )
    return filled


def _cells(
    root: AnyPath, path: str, files: dict[str, str], names: Sequence[str], encoding: str
) -> dict[str, Any] | str:
    """Returns the values of these names from the files beside `path`, or the reason why those cannot be read."""
    stems = [posixpath.splitext(path)[0].casefold(), path.casefold()]
    text_file, json_file = (next((files[stem + end] for stem in stems if stem + end in files), "") for end in SUFFIXES)
    cells = {}
    try:
        if json_file:
            record = parse_json(read_text(root / json_file, encoding), json_file)
            if isinstance(record, list):  # of turns, or else of captions
                record = {"messages" if record and isinstance(record[0], dict) else "caption": record}
            if not isinstance(record, dict):
                record = {"caption": record}
            cells = {plain_name(key): value for key, value in record.items()}
        wants_text = any(plain_name(name) in OF_TEXT_FILE for name in names)
        if text_file and wants_text and (text := read_text(root / text_file, encoding).strip()):
            cells = dict.fromkeys(OF_TEXT_FILE, text) | cells | {"caption": text}
    except UserError as error:
        return str(error)
    return {name: cells[plain_name(name)] for name in names if plain_name(name) in cells}
