"""The columns that `data.keep` carries into the batch: numbers, lists or text."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.catalog.tables.cells import NO_NUMBER, TRUTHS, as_list, is_number, parse_numbers
from pipeline.common import arrow
from pipeline.records import Catalog, Column
from pipeline.seeding import Ints

log = logging.getLogger(__name__)
BATCH_NAMES = ("inputs", "labels", "targets", "receipt", "lengths")
WHOLE_IN_FLOAT32 = 2**24  # above this, float32 lacks some whole numbers


def kept_values(cells: Sequence[tuple[str, str]], *, is_text: bool = False, truths: bool = False) -> Sequence[Any]:
    """Parses a column that holds only numbers or only lists. An id such as 007, or a very long one, is text.

    `is_text` says that the file itself types it as text. With `truths`, true and false are the numbers 1 and 0.
    """
    if is_text:
        return [text for _, text in cells]
    words = (text.lower() for _, text in cells if text.lower() not in NO_NUMBER)
    if truths and next(words, "") in TRUTHS and all(word in TRUTHS for word in words):
        return parse_numbers(cells)
    if (lists := _lists([text for _, text in cells])) is not None:
        return lists
    filled = [(where, text) for where, text in cells if text.lower() not in NO_NUMBER]
    texts = [(where, text) for where, text in filled if not is_number(text) or re.fullmatch(r"0\d+|\d{16,}", text)]
    if filled and not texts:
        return parse_numbers(cells)
    if len(texts) < len(filled) / 2:
        where, text = texts[0]
        log.warning(f'{where}: "{text[:80]}" is not a plain number, so its whole column is kept as text.')
    return [text for _, text in cells]


def _lists(texts: list[str]) -> Sequence[Any] | None:
    """Parses a column of lists, or returns None for any other column.

    Lists of numbers that all have one shape become arrays, filled with NaN for an empty cell. Others stay lists.
    """
    lists = {}
    for text in filter(None, dict.fromkeys(texts)):
        if (parsed := as_list(text)) is None:
            return None
        lists[text] = parsed
    if not lists:
        return None
    with suppress(ValueError):  # they are of several lengths
        numbers = np.array(list(lists.values()))
        if numbers.dtype.kind in "biuf" and numbers.size and not (abs(numbers.astype(float)) > 2**53).any():
            arrays = dict(zip(lists, numbers.astype(np.float64)))
            return [arrays[text] if text else np.full(numbers.shape[1:], np.nan) for text in texts]
    return [lists.get(text, []) for text in texts]


class Texts:
    """A column of text."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.table = arrow.table_of({"text": arrow.binary_array(text.encode() for text in texts)})

    def __getitem__(self, items: Ints, /) -> list[Any]:
        texts = self.table.column(0)
        return [texts[item].as_py().decode() for item in items]


class Lists(Texts):
    """A column of lists, of any length and content. They are stored as JSON, since Arrow's lists have one type."""

    def __init__(self, lists: Iterable[list[Any]]) -> None:
        super().__init__(map(json.dumps, lists))

    def __getitem__(self, items: Ints, /) -> list[Any]:
        return list(map(json.loads, super().__getitem__(items)))


def kept_column(values: Sequence[Any]) -> Column:
    """Makes a catalog's column from a number, a text or a list for each item."""
    if isinstance(values[0], str):
        return Texts(values)
    return Lists(values) if isinstance(values[0], list) else np.array(values, np.float64)


def needs_float64(values: Sequence[Any]) -> bool:
    """Whether float32 would change the whole part of a number, as it turns the date 20240131 into 20240132."""
    if not values or isinstance(values[0], str | list):
        return False
    numbers = np.array(values, np.float64)
    large = numbers[np.abs(numbers) > WHOLE_IN_FLOAT32]
    with np.errstate(over="ignore"):
        return bool((large.astype(np.float32) != large).any())


def example_of(catalog: Catalog, name: str) -> dict[str, Any]:
    """Returns a column's first value for JSON. A run stores it, to know its model's inputs without the table."""
    values = catalog.columns[name][np.array([0])]
    if isinstance(values, list):
        return {"value": values[0]}
    return {"numbers": np.nan_to_num(values[0]).tolist(), "wide": name in catalog.wide_columns}


def kept_like(example: dict[str, Any], cells: Sequence[tuple[str, str]]) -> Sequence[Any]:
    """Parses a column as the same type as a run's `example`, because a few new rows might suggest another type."""
    if isinstance(example.get("numbers"), float):
        return parse_numbers(cells)
    if isinstance(example.get("value"), str):
        return [text for _, text in cells]
    return kept_values(cells)


def with_numbers(catalog: Catalog, names: Sequence[str]) -> Catalog:
    """Converts these columns to numbers if they were kept as text only for their spelling, such as the hour 09."""
    parsed: dict[str, Column] = {}
    for name in set(names) & catalog.columns.keys():
        values = catalog.columns[name][np.arange(len(catalog))]
        if all(isinstance(value, str) and (is_number(value) or value.lower() in NO_NUMBER) for value in values):
            parsed[name] = np.array(parse_numbers([(f'The column "{name}"', value) for value in values]), np.float64)
    return replace(catalog, columns={**catalog.columns, **parsed}) if parsed else catalog


def column_like(example: dict[str, Any]) -> Column:
    """Makes a column of one item from what `example_of` stored."""
    return np.array([example["numbers"]], np.float64) if "numbers" in example else kept_column([example["value"]])
