"""`predict --table`: rows whose files may lie anywhere, and not only under the run's `data.root`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.catalog.folders import FileFinder
from pipeline.catalog.labels import NoLabels
from pipeline.catalog.lists import KEPT_BY, ListReader
from pipeline.catalog.sources.base import Source
from pipeline.catalog.tables.columns import NO_COLUMN, ColumnNames
from pipeline.errors import UserError
from pipeline.records import Entry, Reader

ROOT = Path("/")


def from_root(path: Path) -> str:
    return str(path.absolute().relative_to(ROOT))


class Anywhere(FileFinder):
    """Finds a file beside the table, then in the working folder, and then under the run's `data.root`."""

    def __init__(self, table: Path, data: Source, reader: Reader) -> None:
        super().__init__(ROOT, reader.suffixes, lambda root: [])
        self.folders = [table.parent, Path()]
        root = data.root
        self.of_run = (
            FileFinder(root, reader.suffixes, reader.find) if isinstance(root, Path) and root.is_dir() else None
        )
        self.as_typed: dict[str, str] = {}

    def relative(self, text: str, where: str, folder: str = "") -> str:
        if not text:
            return super().relative(text, where)
        typed = Path(os.path.expanduser(text.replace("\\", "/")))
        existing = next((base / typed for base in self.folders if os.path.exists(base / typed)), None)
        if not existing and self.of_run and self.of_run.has(text):
            existing = Path(str(self.of_run.root), self.of_run.find(self.of_run.relative(text, where)))
        path = from_root(Path(os.path.abspath(existing or typed)))
        self.as_typed[path] = text
        return path

    def beside(self, text: str) -> str:
        """Finds the file of a further stream, which must have exactly this name."""
        typed = Path(os.path.expanduser(text.replace("\\", "/")))
        folders = [*self.folders, *([Path(str(self.of_run.root))] if self.of_run else [])]
        existing = next((folder / typed for folder in folders if os.path.exists(folder / typed)), typed)
        return from_root(Path(os.path.abspath(existing)))

    def _fitting(self, name: str) -> list[str]:
        return [name] if os.path.exists(ROOT / name) else []


def entries_of_table(
    table: Path, data: Source, reader: Reader, keep: Sequence[str], examples: dict[str, dict[str, Any]]
) -> tuple[list[Entry], dict[str, str]]:
    """Returns the table's entries, and each path as typed. It tries the run's column names, then the usual ones."""
    if not table.is_file():
        raise UserError(f"--table: {table} is not a file.")
    finder = Anywhere(table, data, reader)

    def read(**names: str | None) -> list[Entry]:
        columns = ColumnNames(label=NO_COLUMN, split=NO_COLUMN, group=NO_COLUMN, **names)
        lists = ListReader(finder, data.encoding, NoLabels(), columns, keep, data.time_unit, examples=examples)
        return lists.read(table)[0]

    try:
        entries = read(path=data.columns.path, start=data.columns.start, end=data.columns.end)
    except UserError:
        try:
            entries = read()
        except UserError as error:
            raise UserError(str(error).replace(KEPT_BY, "The model takes it.")) from None
    if not entries:
        raise UserError(f"--table: {table} has no rows with a path.")
    return entries, finder.as_typed
