"""A source's first stage: from folders or annotations to entries."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.folders import FileFinder, read_folders
from pipeline.catalog.indexes import Verdict
from pipeline.catalog.kept import BATCH_NAMES
from pipeline.catalog.labels import Labels, Listing, OneClass
from pipeline.catalog.lists import ListReader
from pipeline.catalog.metadata import is_metadata, metadata_files, read_metadata
from pipeline.catalog.sidecars import SUFFIXES as SIDECAR_SUFFIXES
from pipeline.catalog.sidecars import with_sidecars
from pipeline.catalog.streams.columns import signed_moment
from pipeline.catalog.tables.columns import ColumnNames, TimeUnit
from pipeline.errors import UserError
from pipeline.records import Entry, FileIndex, Reader
from pipeline.settings import Settings
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import all_files, suffix_of
from pipeline.storage.locations import Location


def _column_names(names: object) -> object:
    if not isinstance(names, list | tuple):
        names = [] if names is None else [names]
    if clash := next((name for name in names if name in BATCH_NAMES), None):
        raise ValueError(f'a batch has its own "{clash}", so give that column another name in the table')
    return names


def _seconds_or_column(offset: float | str) -> float | str:
    """A text such as 14:22:10 is a time, and any other is a column's name."""
    with suppress(UserError):
        return signed_moment(offset, "") if isinstance(offset, str) else offset
    return offset


Names = Annotated[tuple[str, ...], BeforeValidator(_column_names)]
Offset = Annotated[float | str, AfterValidator(_seconds_or_column)]


class Lister(Settings):
    # A table or list, or a folder of them such as `train.txt` and `val.txt`, as a path or a URL. Without it, the
    # folders give the classes and splits.
    annotations: Location | None = None
    rows: str | None = None  # your own `module:function`, which reads `annotations` in any format and yields rows
    use_metadata: bool = True  # whether, without `annotations`, tables such as `metadata.csv` in the folders are read
    encoding: str = "utf-8"  # the text encoding of `annotations` and `classes`, such as `cp1252` or `utf-16`
    columns: ColumnNames = ColumnNames()  # each column's name in the header; null guesses it, and `none` does without
    # Other columns to carry into every batch, under any name but `inputs`, `labels`, `targets`, `lengths` and
    # `receipt`. Numbers arrive as float32 `[B]`, with NaN for an empty cell, or as float64 if float32 would change a
    # whole part, as in 20240131. Lists of numbers of one shape, as JSON, Python or NumPy prints them, arrive as `[B,
    # ...]`, and other lists as lists. Anything else, and ids such as `007`, arrives as a list of strings. Without a
    # table, each is that key of the `NAME.json` beside each file, and `caption` is also the text of a `NAME.txt`.
    keep: Names = ()
    # Whether a kept text of a Parquet or JSON file stays text though it looks like a number, and `true` and `false`
    # become 1 and 0. Otherwise every column is read from its text, and those two are words.
    keep_types: bool = True
    # Columns that name further files of each item: the video of another camera, or numbers for each moment as CSV,
    # Parquet or `.npy`. Each becomes a field, at the times of the inputs.
    streams: Names = ()
    # Each stream's clock minus the main video's, as in `'data.offsets={side:0.2}'` if the side camera was started 0.2 s
    # earlier. A column's name in place of the number gives each item its own.
    offsets: dict[str, Offset] | None = None
    # The column that places the rows of each stream of numbers, as in `'data.clocks={face:Frame}'`, or `rows` for one
    # row a frame. Null finds it by its name, and stops if the file can be read in two ways.
    clocks: dict[str, str] | None = None
    # The number of a video's first frame in a stream's or a box's column of frames. Null goes by the files, and stops
    # where they do not show it.
    frames_from: Literal[0, 1] | None = None
    # The unit of a table's `start`, `end` and `duration`. Frames count from 0, and a segment stops just before its end,
    # so 0 to 30 is 30 frames.
    time_unit: TimeUnit = "seconds"
    # A file of class names in their order, one a line. Labels are then those names, or numbers that count the lines
    # from 0. If yours count from 1, number the lines, as in `1 Archery`. Without it, classes are numbered in sorted
    # order, unless the labels are whole numbers or the dataset numbers them itself. `run.json` keeps the list.
    classes: Location | None = None
    target: str | None = None  # the column that `task=regression` predicts (null: the label), or in NetCDF a variable
    labels: Labels = OneClass()  # how the label cells are read; the task chooses this, so it is in no YAML file
    stream_readers: dict[str, Reader] = {}  # of the streams that fields ask for, so it is in no YAML file either

    def read_as(self, labels: Labels, keep: Sequence[str] = (), readers: Mapping[str, Reader] = {}) -> Self:
        """Returns the same data, with this kind of labels, and with these columns and streams as well."""
        served = (*self.streams, *labels.made_columns)
        kept = tuple(name for name in dict.fromkeys([*self.keep, *keep]) if name not in served)
        return self.model_copy(
            update={"labels": labels, "keep": kept, "stream_readers": self.stream_readers | dict(readers)}
        )

    def stream_columns(self, names: Collection[str]) -> list[str]:
        """The table's columns that give the files and offsets of these streams."""
        offsets = [offset for name, offset in (self.offsets or {}).items() if name in names and isinstance(offset, str)]
        return [*(name for name in self.streams if name in names), *offsets]

    def reader(self) -> Reader:
        """The reader of its files."""
        raise NotImplementedError

    def verdicts(self, root: AnyPath, paths: Sequence[str]) -> dict[str, Verdict]:
        raise NotImplementedError

    def listing(self, root: AnyPath) -> Listing:
        """Lists entries from the annotations, or else from any metadata tables, or else from the class folders."""
        if self.annotations:
            return self.read_annotations(self.annotations, root)
        if self.rows:
            raise UserError("data.rows is given data.annotations, which is not set. Name the file or folder to read.")
        entries = read_folders(root, self.reader().suffixes, self.reader().find)
        if self.use_metadata and (files := metadata_files(root)):
            named = self.as_in_tables(root, entries)
            return read_metadata(self._lists(root), files, named, asked=bool(self._table_key() or self.target))
        return self._without_table(root, entries, "Add data.annotations=FILE, or leave the key out."), None

    def as_in_tables(self, root: AnyPath, entries: list[Entry]) -> list[Entry]:
        """Gives the files' entries the paths by which a table names them."""
        return entries

    def _without_table(self, root: AnyPath, entries: list[Entry], fix: str) -> list[Entry]:
        """The kept columns then come from the files beside each item."""
        self.model_copy(update={"keep": ()}).refuse_table_keys(fix)
        if not self._reads_sidecars:
            return entries
        filled = with_sidecars(root, entries, self.keep, self.labels.optional_keys, self.encoding, self.keep_types)
        if filled is None:
            self.refuse_table_keys(f"Nor is it in a NAME.txt or NAME.json beside each file. {fix}")
        return filled or []

    @property
    def _reads_sidecars(self) -> bool:
        return bool(self.keep or self.labels.optional_keys)

    def finder(self, root: AnyPath) -> FileFinder:
        return FileFinder(root, self.reader().suffixes, self.reader().find)

    def read_annotations(self, annotations: AnyPath, root: AnyPath) -> Listing:
        return self._lists(root).read(annotations)

    def _lists(self, root: AnyPath) -> ListReader:
        label = self.labels.label_column(self.columns.label, self.target)
        columns = self.columns.model_copy(update={"label": label})
        keep = list(dict.fromkeys([*self.keep, *self.stream_columns([*self.streams, *self.stream_readers])]))
        options = (self.encoding, self.labels, columns, keep, self.time_unit, self._class_file())
        indexes = partial(self._indexes, root)
        return ListReader(self.finder(root), *options, indexes, self.rows, keep_types=self.keep_types)

    def _indexes(self, root: AnyPath, paths: Collection[str]) -> dict[str, FileIndex]:
        """Indexes files for the few tables that only their lengths make sense of. Loading reuses these indexes."""
        verdicts = self.verdicts(root, list(paths))
        return {path: verdict.index for path, verdict in verdicts.items() if not isinstance(verdict, str)}

    def refuse_table_keys(self, fix: str) -> None:
        """Refuses the keys that would have no effect, in a source that reads no table of the user's."""
        if key := self._table_key():
            keys = f"data.{key}"
            if key == "keep":
                keys = f"If {self.keep[0]} is a field, add fields=[{self.keep[0]}]. data.keep, like sampler.column,"
            raise UserError(f"{keys} is for the columns of your own table, and this data has none. {fix}")

    def _table_key(self) -> str | None:
        given = {"keep": self.keep, "columns": self.columns.named(), "time_unit": self.time_unit != "seconds"}
        given |= {
            "rows": self.rows,
            "streams": self.streams,
            "offsets": self.stream_columns(self.stream_readers),
        }
        return next((key for key, value in given.items() if value), None)

    def _class_file(self) -> ClassFile | None:
        return ClassFile.read(self.classes, self.encoding) if self.classes else None

    def passed_over(self, root: AnyPath) -> list[str]:
        """The files that `listing` leaves alone for their suffix. Annotations name their files, so there are none."""
        suffixes = (*self.reader().suffixes, *(SIDECAR_SUFFIXES if self._reads_sidecars else ()))
        paths = [] if self.annotations else all_files(root)
        return sorted(path for path in paths if suffix_of(path) not in suffixes and not is_metadata(path))
