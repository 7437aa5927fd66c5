"""Opening a user's annotation files, within the limits of size and nesting."""

import io
import json
import re
from collections.abc import Collection
from typing import Any

from pipeline.catalog.reading import reading
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import LFS_POINTER, file_stat, find_files, is_lfs_pointer

MOST_BYTES = 10**9  # of one file, after any unpacking
MOST_CELLS = 10**8  # rows times columns
DEEPEST = 50  # levels of lists and objects


def annotation_files(annotations: AnyPath, suffixes: Collection[str]) -> list[AnyPath]:
    """Returns the file itself, or the files with these suffixes in the folder."""
    if not annotations.exists():
        raise UserError(f"data.annotations: {annotations} does not exist.")
    return [annotations / name for name in find_files(annotations, suffixes)] if annotations.is_dir() else [annotations]


def check_size(path: object, size: int = 0, cells: int = 0) -> None:
    """Raises if a file of so many bytes or cells is past the limits."""
    if size > MOST_BYTES or cells > MOST_CELLS:
        limits = f"{MOST_BYTES / 1e9:g} GB and {MOST_CELLS:,} cells"
        raise UserError(f"{path} is too large: a table may hold {limits}. Leave out the columns that you do not need.")


def read_bytes(path: AnyPath) -> bytes:
    reading().opened.add(path)
    check_size(path, file_stat(path).size)
    if is_lfs_pointer(path):
        raise UserError(f"{path} is {LFS_POINTER}.")
    return path.read_bytes()


def read_text(path: AnyPath, encoding: str) -> str:
    """Reads an annotation file as text, within the limits. A saved catalog then watches the file."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(
            f"{path} cannot be read here. Save the sheet as CSV (a table also as .xlsx), and name that file."
        )
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding).read().lstrip("\ufeff")
    except UnicodeError:
        text = "\0"
    except LookupError:
        raise UserError(f'data.encoding: "{encoding}" is not an encoding. Try utf-8, utf-16 or cp1252.') from None
    if "\0" in text:
        raise UserError(f"{path} is not {encoding} text. Save it as UTF-8, or set data.encoding (cp1252, utf-16, ...).")
    return text


def read_lines(path: AnyPath, encoding: str) -> list[tuple[str, str]]:
    """Returns a (place, text) pair for each line that holds something. The place is for messages."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)
    return [(f"{path}, line {number}", line.strip()) for number, line in lines if re.search(r'[^\s,;|"]', line)]


def parse_json(text: str, path: object, first_line: int = 1) -> Any:
    """Parses JSON. Invalid or too deeply nested JSON gets a message with its line."""
    too_deep = f"this JSON is too deep (the limit is {DEEPEST} levels), or has too long a number."
    try:
        value = json.loads(text)  # unlike orjson, it takes the NaN that Python writes for an empty cell
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {first_line + error.lineno - 1}: this is not JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path}, line {first_line}: {too_deep}") from None
    if text.count("[") + text.count("{") > DEEPEST and is_too_deep(value):
        raise UserError(f"{path}, line {first_line}: {too_deep}")
    return value


def is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(DEEPEST + 1):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for siblings in children for child in siblings if isinstance(child, (list, dict))]
    return bool(level)
