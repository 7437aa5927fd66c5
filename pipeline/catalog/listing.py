"""The first half of a source: from folders or annotations to entries."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from pydantic import NonNegativeFloat, NonNegativeInt, field_validator

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.columns import BATCH_NAMES, ColumnNames, TimeUnit
from pipeline.catalog.folders import FileFinder, read_folders
from pipeline.catalog.indexes import index_files
from pipeline.catalog.labels import Labels, Listing, OneClass
from pipeline.catalog.lists import ListReader
from pipeline.errors import UserError
from pipeline.files import all_files, home, suffix_of
from pipeline.records import FileIndex, Reader
from pipeline.settings import Settings, UserPath


class Lister(Settings):
    annotations: UserPath | None = None
    encoding: str = "utf-8"
    columns: ColumnNames = ColumnNames()
    keep: tuple[str, ...] = ()
    time_unit: TimeUnit = "seconds"
    classes: UserPath | None = None
    target: str | None = None
    index_dir: UserPath | None = None
    index_workers: NonNegativeInt | None = None
    timeout: NonNegativeFloat = 600
    labels: Labels = OneClass()  # in no YAML file: the task chooses it

    @field_validator("keep", mode="before")
    @classmethod
    def _check_keep(cls, names: object) -> object:
        if not isinstance(names, list | tuple):
            names = [] if names is None else [names]
        if clash := next((name for name in names if name in BATCH_NAMES), None):
            raise ValueError(f'a batch has its own "{clash}", so give that column another name in the table')
        return names

    def reader(self) -> Reader:
        raise NotImplementedError

    def listing(self, root: Path) -> Listing:
        """By default the annotation lists, or else the class folders."""
        if self.annotations:
            return self.read_annotations(self.annotations, root)
        self.refuse_table_keys("Add data.annotations=FILE, or leave the key out.")
        return read_folders(root, self.reader().suffixes), None

    def read_annotations(self, annotations: Path, root: Path) -> Listing:
        return self._lists(root).read(annotations)

    def _lists(self, root: Path) -> ListReader:
        label = self.labels.label_column(self.columns.label, self.target)
        columns = self.columns.model_copy(update={"label": label})
        finder = FileFinder(root, self.reader().suffixes)
        options = (self.encoding, self.labels, columns, self.keep, self.time_unit, self._class_file())
        return ListReader(finder, *options, partial(self._indexes, root))

    def _indexes(self, root: Path, paths: Collection[str]) -> dict[str, FileIndex]:
        """For the few tables that only the files' lengths make sense of. Loading finds these indexes again."""
        store = self.index_dir or home() / "indexes"
        verdicts = index_files(root, paths, self.reader(), store, workers=self.index_workers, timeout=self.timeout)
        return {path: verdict.index for path, verdict in verdicts.items() if not isinstance(verdict, str)}

    def refuse_table_keys(self, fix: str) -> None:
        """For a source that reads no table of the user's, on which these keys would have no effect."""
        given = {"keep": self.keep, "columns": self.columns.named(), "time_unit": self.time_unit != "seconds"}
        if key := next((key for key, value in given.items() if value), None):
            raise UserError(f"data.{key} is for the columns of your own table, and this data has none. {fix}")

    def _class_file(self) -> ClassFile | None:
        return ClassFile.read(self.classes, self.encoding) if self.classes else None

    def passed_over(self, root: Path) -> list[str]:
        """The files that `listing` leaves alone for their suffix. Annotations name their files, so there are none."""
        suffixes = self.reader().suffixes
        return [] if self.annotations else sorted(path for path in all_files(root) if suffix_of(path) not in suffixes)
