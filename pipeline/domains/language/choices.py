"""Questions with several choices. The choices join the question, and the answer becomes the text of its choice."""

import re
import string
from collections.abc import Mapping
from typing import Any

from pipeline.catalog.tables.cells import as_list
from pipeline.catalog.tables.header import plain_name
from pipeline.catalog.tables.sheet import cell_text
from pipeline.errors import UserError

LISTS = ("choices", "options", "candidates")
COLUMN = re.compile(r"(?:a|ans|answer|option|opt|choice|candidate)(\d|[a-h])|([a-h])")  # a0, option_B, or just C
Choices = dict[str, str]  # by what their columns call them, or in a list by letters


def choices_in(values: Mapping[str, Any]) -> Choices:
    cells = {plain_name(str(name)): cell_text(value) for name, value in values.items()}
    for name in LISTS:
        if len(listed := as_list(cells.get(name, "")) or []) > 1:
            return {
                letter: re.sub(rf"(?i)^\(?{letter}[.):]\s+", "", cell_text(text))
                for letter, text in zip(string.ascii_lowercase, listed)
            }
    found = {match[1] or match[2]: cell for name, cell in cells.items() if (match := COLUMN.fullmatch(name)) and cell}
    is_series = {"0", "1"} <= found.keys() or {"1", "2"} <= found.keys() or {"a", "b"} <= found.keys()
    return dict(sorted(found.items())) if is_series else {}


def in_question(question: str, choices: Choices) -> str:
    if all(text in question for text in choices.values()):
        return question
    return "\n".join(
        [question, *(f"{letter}. {text}" for letter, text in zip(string.ascii_uppercase, choices.values()))]
    )


def chosen_texts(answers: list[str], choices: list[Choices], example: str) -> list[str]:
    """Finds the one way of naming a choice that fits all of a table's answers."""
    ways = [
        [{text.casefold(): text for text in own.values()} for own in choices],
        choices,
        [dict(zip(string.ascii_lowercase, own.values())) for own in choices],
    ]
    by_number = [
        [{str(number): text for number, text in enumerate(own.values(), first)} for own in choices] for first in (0, 1)
    ]

    def read(way: list[Choices]) -> list[str] | None:
        texts = [
            own.get(answer.casefold()) or own.get(answer.casefold().strip("().")) for answer, own in zip(answers, way)
        ]
        return [text for text in texts if text] if all(texts) else None

    fitting = next(([texts] for texts in map(read, ways) if texts), None) or list(filter(None, map(read, by_number)))
    if len(fitting) != 1:
        cause = "could count them from 0 or from 1" if fitting else "do not all name one of them"
        raise UserError(
            f"The questions have choices, such as that of {example}, and their answers {cause}. Write each answer as "
            "its choice's text or letter."
        )
    return fitting[0]
