"""Writes tables for people, in which users' names stay plain text."""

import csv
import filecmp
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.common.files import atomic, printable
from pipeline.common.outputs import keep_backup


@contextmanager
def beside_the_old(path: Path) -> Iterator[Path]:
    """As `atomic`. People correct these files by hand, so one that is there already is kept under another name."""
    with atomic(path) as partial:
        yield partial
        if path.exists() and not filecmp.cmp(path, partial, shallow=False):
            keep_backup(path)


@contextmanager
def table_or_screen(path: Path | None) -> Iterator[Any]:
    """A CSV writer, whose file appears only once it is whole."""
    if path is None:
        yield csv.writer(sys.stdout, lineterminator="\n")
        return
    with beside_the_old(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        yield csv.writer(file)


def name_cell(name: str) -> str:
    """A spreadsheet would run =1+1, and shows '=1+1 as text. A timeline's reader takes the apostrophe off again."""
    return f"'{name}" if re.match(r"\s*'*[-=+@]", name) else name


def number_cell(number: float | np.floating) -> str:
    """The shortest text that is read back as this very number, such as 902 or 1234.5678."""
    return np.format_float_positional(number, trim="-")


def path_cell(path: str) -> str:
    return printable(path if name_cell(path) == path else f"./{path}")
