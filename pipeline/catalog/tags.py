"""Several classes for one item: the ways in which tables write them, and a column that stores them sparsely."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import orjson

from pipeline.catalog.tables.base import OWN_ROWS, UNSAVED, unsaved
from pipeline.catalog.tables.cells import clean_name, is_number
from pipeline.errors import UserError
from pipeline.seeding import Ints

WORDS = dict.fromkeys(["true", "yes", "y", "x"], True) | dict.fromkeys(["false", "no", "n", ""], False)
QUOTED = r"""'([^']*)'|"([^"]*)\""""


def tags_in_cells(cells: Sequence[tuple[str, str]], whole: Collection[str]) -> list[list[str]]:
    """Splits each cell into its tags. The names in `whole` are never split."""
    whole = {name.casefold() for name in whole}
    lists = [_bracketed(where, text) if text.casefold() not in whole else None for where, text in cells]
    parts = [[part.strip() for part in re.split(r"[;|\n\t]", text)] for _, text in cells]
    # Beside "run;jump", a comma may belong to a name. It still separates tags that the table has elsewhere.
    commas_separate = all(len(cell_parts) == 1 for cell_parts in parts)
    known = {part for cell_parts in parts for part in cell_parts}

    def split(part: str) -> list[str]:
        if part.casefold() in whole:
            return [part]
        if re.fullmatch(r"\d+([\s,]+\d+)+", part):
            return re.split(r"[\s,]+", part)
        pieces = [piece.strip() for piece in part.split(",")]
        return pieces if commas_separate or known.issuperset(pieces) else [part]

    rows = []
    for listed, cell_parts in zip(lists, parts):
        tags = listed if listed is not None else [tag for part in cell_parts for tag in split(part)]
        rows.append([clean_name(tag) for tag in tags if tag.strip()])
    filled = [tags for tags in rows if tags]
    only_flags = len(set(map(len, filled))) == 1 and all(set(tags) <= {"0", "1"} for tags in filled)
    if only_flags and any(len(set(tags)) < len(tags) for tags in filled):  # [0, 1, 1] means the classes 1 and 2
        return [[str(number) for number, flag in enumerate(tags) if flag == "1"] for tags in rows]
    return rows


def _bracketed(where: str, text: str) -> list[str] | None:
    """Parses a list as JSON, Python or NumPy prints it. A cell that is not one gives None."""
    if not (match := re.fullmatch(r"""\[([^\]]*|\s*['"{\[].*)\]|[({](\s*|\s*['"\d].*)[)}]""", text, re.DOTALL)):
        return None
    with suppress(orjson.JSONDecodeError):
        values = orjson.loads(text)
        if isinstance(values, list) and all(type(value) in (str, int, float) for value in values):
            return list(map(str, values))
    inside = (match[1] or match[2] or "").strip()
    if re.fullmatch(r"[\s,]*", re.sub(QUOTED, "", inside)):
        return [single or double for single, double in re.findall(QUOTED, inside)]
    if re.search(r"""[\[{:"]|^'""", inside):
        fix = f'Write tags as run;jump or ["run", "jump"]. {OWN_ROWS}'
        raise UserError(f'{where}: "{text[:80]}" is not a plain list. {fix}')
    return re.split(r"[\s,]+" if re.fullmatch(r"[\d\s,]+", inside) else "[,;|]", inside)


def tags_in_flags(rows: Sequence[tuple[str, Mapping[str, str]]]) -> tuple[list[list[str]], list[str]]:
    """Reads each row's tags, and the classes, from the columns that hold only 0 and 1 (or yes and no)."""
    tags: list[list[str]] = [[] for _ in rows]
    classes = []
    for name in dict.fromkeys(name for _, cells in rows for name in cells):
        texts = [cells.get(name, "") for _, cells in rows]
        flags = {text: _flag(text) for text in set(texts)}
        if UNSAVED in flags and all(flag is not None for text, flag in flags.items() if text != UNSAVED):
            raise unsaved(rows[texts.index(UNSAVED)][0])
        odd = [row for row, text in enumerate(texts) if flags[text] is None]
        # Counts and ids hold many a 0 and 1 too, so other numbers mark another kind of column sooner than words do.
        share = 0.25 if any(is_number(texts[row]) for row in odd) else 0.5
        if len(odd) >= share * sum(map(bool, texts)):  # as in an empty column
            continue
        if odd:
            raise UserError(
                f'{rows[odd[0]][0]}: "{texts[odd[0]]}" in the column "{name}" should be 0 or 1. '
                f"If that column is not a class, add data.keep=[{name}]."
            )
        classes.append(clean_name(name))
        for row, text in enumerate(texts):
            if flags[text]:
                tags[row].append(classes[-1])
    return tags, classes


def _flag(text: str) -> bool | None:
    text = unicodedata.normalize("NFKC", text)  # East Asian keyboards type wide digits
    if number := re.fullmatch(r"'?([01])([.,]0*)?([eE][+-]?0+)?", text):
        return number[1] == "1"
    return WORDS.get(text.lower())


class TagColumn:
    """Gives 0 or 1 for each item and class, and stores only the numbers of each item's classes."""

    def __init__(self, numbers: Sequence[Sequence[int]], class_count: int) -> None:
        self.numbers = np.array([number for item_classes in numbers for number in item_classes], np.int32)
        self.bounds = np.cumsum([0, *map(len, numbers)])
        self.class_count = class_count

    def __getitem__(self, items: Ints, /) -> np.ndarray:
        flags = np.zeros((len(items), self.class_count), np.float32)
        for row, item in enumerate(items):
            flags[row, self.numbers[self.bounds[item] : self.bounds[item + 1]]] = 1
        return flags
