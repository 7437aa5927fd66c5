"""What one cell means, however people type it: a name, a number or a time."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pipeline.errors import UserError

NO_NUMBER = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}  # the cells that mean "no value"
TRUTHS = {"true": 1.0, "false": 0.0}
WORDS_FOR_NUMBERS = {*TRUTHS, "inf", "-inf", "+inf", "infinity", "-infinity"}
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?")
# 1,234.5 and 1.234.567 have thousands marks for certain. 1,234 alone could have a decimal comma.
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(?=[.,])(\1\d{3})*((?!\1)[.,]\d+)?")


def clean_name(text: str) -> str:
    """Normalises a name. Spreadsheets write the class 3 as 3.0, NumPy as 3.00e+00, and macOS é as two characters."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if re.fullmatch(r"\d\.\d+[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))
    match = re.fullmatch(r"(\d{1,18})([.,]0{1,2})?", text)
    return str(int(match[1])) if match else text


def has_decimal_comma(cells: Iterable[str]) -> bool:
    """Looks for a cell such as 0,5 that shows a decimal comma. 1,250 alone may be 1.25 or 1250."""
    return any(re.search(r",(\d{1,2}|\d{4,})$|^[-\u2212]?0,|[:.]\d+,|\d{4},", cell) for cell in cells)


def is_number(text: str) -> bool:
    """Whether a cell is a number, with either decimal mark and any thousands marks."""
    digits = _digits(text)
    return bool(NUMBER.fullmatch(digits) or GROUPED.fullmatch(digits))


def parse_numbers(cells: Sequence[tuple[str, str]], decimal_comma: bool = False) -> list[float]:
    """Parses a column of (place, text) pairs as numbers. An empty cell, or one such as N/A, gives NaN.

    `decimal_comma` says that the table's other columns have one.
    """
    column = [_digits(text) for _, text in cells]
    decimal_comma = decimal_comma or has_decimal_comma(column)
    thousands_comma = any(re.search(r",\d{3}[.,]", digits) for digits in column)
    numbers = []
    for (where, text), digits in zip(cells, column):
        if digits.lower() in NO_NUMBER or digits.lower() in TRUTHS:
            numbers.append(TRUTHS.get(digits.lower(), math.nan))
            continue
        if grouped := GROUPED.fullmatch(digits):
            digits = digits.replace(grouped[1], "")
        elif unclear := re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", digits):
            if unclear[1] == "," and thousands_comma and not decimal_comma:
                digits = digits.replace(",", "")
            elif (unclear[1] == ",") != decimal_comma:
                raise UserError(
                    f'{where}: "{text}" could have a decimal mark or a thousands mark. '
                    "Write the column with decimal points, and without thousands marks."
                )
        number = float(digits.replace(",", ".")) if NUMBER.fullmatch(digits) else math.nan
        if not math.isfinite(number):
            raise UserError(f'{where}: "{text[:80]}" is not a number. Write one, such as 3.5, or leave the cell empty.')
        numbers.append(number)
    return numbers


def _digits(text: str) -> str:
    """Drops the spaces or apostrophes between thousands, and the apostrophe that marks text in a spreadsheet."""
    return re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)|^'", "", text).replace("\N{MINUS SIGN}", "-")


def parse_moment(text: str, where: str, decimal_comma: bool = False) -> float | None:
    """As `parse_seconds`, but a date with a time gives Unix seconds. Without a zone, it is taken as UTC."""
    if re.match(r"\d{4}-\d\d-\d\d[ T]", text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return parse_seconds(text, where, decimal_comma)


def parse_seconds(text: str, where: str, decimal_comma: bool = False) -> float | None:
    """Parses "62.5", "62,5", "62.5 s", "1:02.5" or "00:01:02,500" as 62.5. An empty cell gives None."""
    if not (value := re.sub(r"(?<=\d)\s*s$", "", _digits(text))):
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", value) and not decimal_comma:
        raise UserError(f'{where}: "{text}" could have a decimal comma or a thousands comma. Write it with a point.')
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value) and decimal_comma:
        raise UserError(f'{where}: beside decimal commas, "{text}" could have a thousands point. Write it without.')
    if "," in value and "." in value:  # 1,234.5 or 1.234,5
        value = value.replace(min(",.", key=value.index), "")
    if not re.fullmatch(r"(\d{1,4}:){0,2}(\d{1,12}([.,]\d*)?|[.,]\d+)([eE][+-]?\d\d?)?", value):
        raise UserError(f'{where}: "{text}" is not a time. Write seconds (62.5) or HH:MM:SS (00:01:02.5).')
    return sum(float(part) * 60**place for place, part in enumerate(value.replace(",", ".").split(":")[::-1]))


def as_list(text: str) -> list[Any] | None:
    """Parses a list as JSON, Python or NumPy prints it. Any other text gives None."""
    if not text.startswith("["):
        return None
    if re.fullmatch(r"([-+\d\s.,e\[\]]|nan)+", text):  # NumPy's [1. nan] is JSON's [1.0,NaN]
        text = re.sub(r"(?<=[\d.\]n])\s+(?=[-\d\[n])", ",", text).replace("nan", "NaN")
        text = re.sub(r"\.(?!\d)", ".0", text)
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(text)))
    return None
