"""Writes CSV files for people to open, in which a spreadsheet cannot mistake a name for a formula."""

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
def atomic_with_backup(path: Path) -> Iterator[Path]:
    """Works like `atomic`, but backs up an existing file that differs, because people correct these files by hand."""
    with atomic(path) as partial:
        yield partial
        if path.exists() and not filecmp.cmp(path, partial, shallow=False):
            keep_backup(path)


@contextmanager
def table_or_screen(path: Path | None) -> Iterator[Any]:
    """Yields a CSV writer for `path`, or for stdout if that is None. The file appears only once it is complete."""
    if path is None:
        yield csv.writer(sys.stdout, lineterminator="\n")
        return
    with atomic_with_backup(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        yield csv.writer(file)


def name_cell(name: str) -> str:
    """Escapes a name that looks like a formula: a spreadsheet would run =1+1, but shows '=1+1 as text.

    The reader of timelines removes the apostrophe again.
    """
    return f"'{name}" if re.match(r"\s*'*[-=+@]", name) else name


def number_cell(number: float | np.floating) -> str:
    """Returns the shortest text that is read back as exactly this number, such as 902 or 1234.5678."""
    return np.format_float_positional(number, trim="-")


def path_cell(path: str) -> str:
    """Returns a path as a cell that a spreadsheet will not run as a formula."""
    return printable(path if name_cell(path) == path else f"./{path}")
