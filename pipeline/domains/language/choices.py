"""Questions with several choices. The choices join the question, and the answer becomes the text of its choice."""

import re
import string
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pipeline.catalog.tables.cells import as_list
from pipeline.catalog.tables.files import parse_json
from pipeline.catalog.tables.header import plain_name
from pipeline.catalog.tables.sheet import cell_text
from pipeline.errors import UserError

LISTS = ("choices", "options", "candidates")
COLUMN = re.compile(r"(?:a|option|opt|choice|candidate)(\d|[a-h])|([a-h])")  # a0, option_B, or just C
LETTERED = re.compile(r"(?i)\(?([a-h])(?:[.):]\s*.*)?", re.DOTALL)  # B, (B), or B. dog
Choices = dict[str, str]  # each choice's text, by its column's letter or digit. A list gets letters.


def choices_in(values: Mapping[str, Any]) -> Choices:
    """Finds a row's choices, in one cell or in a column each."""
    cells = {plain_name(str(name)): cell_text(value) for name, value in values.items()}
    if cell := next(filter(None, map(cells.get, LISTS)), None):
        letters = zip(string.ascii_lowercase, _listed(cell))
        return {letter: re.sub(rf"(?i)^\(?{letter}[.):]\s+", "", text) for letter, text in letters}
    choices = {match[1] or match[2]: cell for name, cell in cells.items() if (match := COLUMN.fullmatch(name)) and cell}
    is_series = {"0", "1"} <= choices.keys() or {"1", "2"} <= choices.keys() or {"a", "b"} <= choices.keys()
    return dict(sorted(choices.items())) if is_series else {}


def _listed(cell: str) -> list[str]:
    """Parses a cell of choices: a JSON, Python or NumPy list, an object keyed by letter, or texts between bars."""
    listed = as_list(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell) if cell.startswith("['") else cell)
    with suppress(UserError):
        listed = list(dict(sorted(parse_json(cell, "").items())).values()) if cell.startswith("{") else listed
    listed = cell.split("|") if listed is None else listed
    texts = [choice.get("choice") or choice.get("text") if isinstance(choice, dict) else choice for choice in listed]
    if len(texts) == 1 or None in texts:
        raise UserError(f'The choices {cell[:60]} are not a list of texts. Write them as ["cat", "dog"].')
    return list(map(cell_text, texts))


def in_question(question: str, choices: Choices) -> str:
    """Returns the question with its choices, unless it lists them already."""
    lines = [f"{letter}. {text}" for letter, text in zip(string.ascii_uppercase, choices.values())]
    patterns = (rf"\b{line[0]}[.):]\s*{re.escape(line[3:])}" for line in lines)
    return question if all(re.search(pattern, question) for pattern in patterns) else "\n".join([question, *lines])


def chosen_texts(answers: list[str], choices: list[Choices], example: str, *, are_numbers: bool = False) -> list[str]:
    """Returns the text of the choice that each answer names.

    Answers may name a choice by text, column, letter or number, but all answers of a table must do so in the same way.
    """

    def by_keys(ways: list[Choices]) -> list[str] | None:
        keys = [answer.casefold() for answer in answers]
        letters = [match[1] if (match := LETTERED.fullmatch(key)) else "" for key in keys]
        texts = [way.get(key) or way.get(letter) for key, letter, way in zip(keys, letters, ways)]
        return [text for text in texts if text] if all(texts) else None

    named = [choices, [dict(zip(string.ascii_lowercase, row.values())) for row in choices]]
    if not are_numbers:
        named.insert(0, [{text.casefold(): text for text in row.values()} for row in choices])
    if texts := next(filter(None, map(by_keys, named)), None):
        return texts
    numbered = [[{str(at): text for at, text in enumerate(row.values(), first)} for row in choices] for first in (0, 1)]
    fitting = list(filter(None, map(by_keys, numbered)))
    if len(fitting) != 1:
        cause = "could count them from 0 or from 1" if fitting else "do not all name one of them"
        raise UserError(
            f"The questions have choices, such as that of {example}, and their answers {cause}. Write each answer as "
            "its choice's text or letter."
        )
    return fitting[0]
