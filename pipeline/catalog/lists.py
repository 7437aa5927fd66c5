"""`data=list`: turns the cells of annotation files into rows, from which a `Labels` makes the entries."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.folders import FileFinder
from pipeline.catalog.kept import kept_like, kept_values
from pipeline.catalog.labels import Labels, Listing, OneClass
from pipeline.catalog.listed import Annotations, ListedRow, with_open_ends_settled, without_placeholders
from pipeline.catalog.reading import TableReading, known, reading
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables.base import OWN_ROWS, Exists, Row, Table, make_table
from pipeline.catalog.tables.cells import clean_name, has_decimal_comma, parse_seconds
from pipeline.catalog.tables.columns import NO_COLUMN, ColumnNames, TimeUnit
from pipeline.catalog.tables.evidence import columns_of_files, with_files
from pipeline.catalog.tables.files import annotation_files
from pipeline.catalog.tables.formats import READERS, read_sheet
from pipeline.catalog.tables.header import AcceptedNames, Expected, plain_name
from pipeline.catalog.tables.headerless import labelled, read_headerless
from pipeline.catalog.tables.messages import with_video_column
from pipeline.catalog.tables.own_rows import read_own_rows
from pipeline.catalog.tables.published import Indexes, TableContext, adapted
from pipeline.catalog.tables.sheet import Sheet
from pipeline.catalog.tables.steps import with_steps
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.records import Entry, FileIndex
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import LFS_POINTER, is_lfs_pointer, suffix_of

TIMES = ("start", "end", "duration")
SHOWN_ROWS = 3
KEPT_BY = "Mend data.keep, data.streams, data.offsets or sampler.column. If it is a field, add it to fields=[...]."


class ListFile(NamedTuple):
    path: AnyPath
    split: str | None = None  # the split of the rows that name none
    folder: str = ""  # the folder within the root that its paths are relative to, such as "train/"


def read_lists(annotations: AnyPath, root: AnyPath, suffixes: Collection[str], encoding: str) -> list[Entry]:
    """Reads the entries with every setting at its default, for callers in Python."""
    return ListReader(FileFinder(root, suffixes), encoding).read(annotations)[0]


@dataclass(frozen=True)
class ListReader:
    finder: FileFinder
    encoding: str
    labels: Labels = field(default_factory=OneClass)
    columns: ColumnNames = field(default_factory=ColumnNames)
    keep: Sequence[str] = ()
    time_unit: TimeUnit = "seconds"
    class_file: ClassFile | None = None
    indexes: Indexes = field(default=lambda paths: {})
    function: str | None = None  # `data.rows`
    # A value of each kept column whose type a run has fixed.
    examples: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    keep_types: bool = True

    def read(self, annotations: AnyPath) -> Listing:
        """Reads one file, or a folder of files whose names give their split, such as train.csv and val.csv."""
        return self.labels.entries(self.rows([ListFile(annotations)] if self.function else _files(annotations)))

    def rows(self, files: Sequence[ListFile]) -> Annotations:
        rows: list[Row] = []
        entries: list[Entry] = []
        label_column = unclaimed = None
        of_text: set[str] = set()
        for path, split, folder in files:
            table = self._table(path, split, folder)
            rows += table.rows
            of_text |= table.of_text
            own_entries = self._entries(table.rows, split)
            entries += own_entries
            reading().tables.append(self._describe_table(path, table, own_entries))
            if table.header and "label" in table.columns:
                label_column = table.header[table.columns["label"]]
            elif table.others and split != "test" and self.columns.label != NO_COLUMN:
                unclaimed = f'{path} has no "label" column, only {", ".join(filter(None, table.header))}.'
        kept = {}
        for name in self.keep:
            cells = [(row.where, row.cells.get(f"keep {name}", "")) for row in rows]
            if name in self.examples or not self.keep_types:
                kept[name] = kept_like(self.examples.get(name, {}), cells)
            else:
                kept[name] = kept_values(cells, is_text=f"keep {name}" in of_text, truths=True)
        listed = []
        for at, (row, entry) in enumerate(zip(rows, entries)):
            if kept:
                entry = entry._replace(values={name: values[at] for name, values in kept.items()})
            label = "" if self.columns.label == NO_COLUMN else row.cells.get("label", "")
            listed.append(ListedRow(row.where, entry, label, row.others))
        if not self.labels.rows_are_marks:
            listed = with_open_ends_settled(listed, self.columns.end)
        if self.labels.kind in ("one class", "many classes") or self.labels.rows_are_marks:
            listed = without_placeholders(
                listed, [*known().classes, *(self.class_file.names.values() if self.class_file else ())]
            )
        return Annotations(listed, label_column, unclaimed, self.finder, self.class_file)

    def _table(self, path: AnyPath, split: str | None, folder: str) -> Table:
        """Reads the file's plain rows, with paths that are relative to the root."""
        table = self._cells(path, split, folder)
        for row in table.rows:
            row.cells["path"] = self.finder.relative(row.cells["path"], row.where, folder)
        table = adapted(table, TableContext(self.finder, self.indexes, self.time_unit))
        several = self.labels.several_in_a_list or self.columns.label == NO_COLUMN
        return table._replace(rows=[labelled(row, several=several) for row in table.rows])

    def _cells(self, path: AnyPath, split: str | None, folder: str) -> Table:
        """Reads the file's rows of cells, and requires every column that the settings name."""
        needed = self.columns.named() | {f"keep {name}": name for name in self.keep}
        if split == "test":  # a test table may have no labels
            needed = {role: name for role, name in self.columns.named().items() if role != "label"}
        accepted: AcceptedNames = self.columns.accepted(self.time_unit, self.keep)
        exists = partial(self.finder.has, folder=folder)
        sheet = self._sheet(path, accepted, exists)
        if sheet is None and needed:
            raise UserError(
                f'{path} has no header with a "{self.columns.path or "path"}" column. '
                f"Add a header, or name the column of files with data.columns.path. {OWN_ROWS}"
            )
        if sheet is None:
            return Table([], {}, read_headerless(path, self.encoding, self.finder.listed_suffixes, exists))
        if not sheet.header and not len(sheet):
            return Table([], {}, [])
        sheet = with_video_column(sheet, accepted)
        accepted = with_files(sheet, accepted, exists, named=self.columns.path is not None)
        sheet, accepted = with_steps(sheet, accepted, exists, wanted=self.labels.rows_are_marks)
        table = make_table(sheet, accepted, exists)
        for role, name in needed.items():
            if role not in table.columns:
                keys = {"label": "data.columns.label or data.target"}.get(role, f"data.columns.{role}")
                fix = KEPT_BY if role.startswith("keep") else f"Mend {keys}."
                header = ", ".join(filter(None, table.header))
                raise UserError(f'{path} has no column "{name}", only {header}. {fix}')
        self.columns.check_times(table, path, partial(self._indexes_of, folder), expected=self.labels.rows_are_marks)
        return table

    def _sheet(self, path: AnyPath, accepted: AcceptedNames, exists: Exists) -> Sheet | None:
        if is_lfs_pointer(path):
            raise UserError(f"{path} is {LFS_POINTER}.")
        if self.function:
            return read_own_rows(self.function, path)
        sheet = read_sheet(path, self.encoding, Expected(accepted))
        if self.columns.path or (sheet is not None and (len(sheet) or not sheet.header)):
            return sheet
        # No header has a usual name for the path. Accept one that names the label, if another column holds real files.
        by_label = read_sheet(path, self.encoding, Expected({"path": accepted["label"]}))
        if by_label is None or any(map(self._could_be_file, by_label.header)):
            return sheet
        return by_label if columns_of_files(by_label, accepted, exists) else sheet

    def _could_be_file(self, cell: str) -> bool:
        looks_like_one = suffix_of(cell) in self.finder.listed_suffixes or "/" in cell or cell.isdecimal()
        return looks_like_one or self.finder.has(cell)

    def _indexes_of(self, folder: str, rows: Sequence[Row]) -> list[FileIndex | None]:
        paths = [self.finder.find(self.finder.relative(row.cells["path"], row.where, folder)) for row in rows]
        indexes = self.indexes(paths)
        return [indexes.get(path) for path in paths]

    def _describe_table(self, path: AnyPath, table: Table, entries: list[Entry]) -> TableReading:
        roles = {role: table.header[at] for role, at in table.columns.items()}
        if not any(row.cells.get("start") and not row.cells.get("end") for row in table.rows):
            roles.pop("duration", None)
        roles |= {plain_name(name): name for name in table.others if plain_name(name) in self.labels.optional_keys}
        unused = [name for name in table.header if name and name not in roles.values()]
        first_rows = [self._describe_row(row, entry) for row, entry in zip(table.rows[:SHOWN_ROWS], entries)]
        return TableReading(printable(str(path)), len(table.rows), roles, unused, first_rows)

    def _describe_row(self, row: Row, entry: Entry) -> str:
        """Describes a row, as in: line 2: a.mp4, label "wave", 1.5 to 4 s, split train."""
        parts = [entry.path]
        if row.cells.get("label") and self.columns.label != NO_COLUMN:
            parts.append(f'label "{" ".join(row.cells["label"].split())[:60]}"')
        if entry.start is not None or entry.end is not None:
            start = f"{entry.start or 0:.10g}"
            span = f"from {start}" if entry.end is None else f"{start} to {entry.end:.10g}"
            parts.append(f"{span} in frames" if entry.in_frames else f"{span} s")
        parts += [f"{name} {value}" for name, value in {"split": entry.split, "group": entry.group}.items() if value]
        return printable(f"{row.where.rpartition(', ')[2]}: {', '.join(parts)}")

    def _entries(self, rows: list[Row], file_split: str | None) -> list[Entry]:
        has_splits = any(row.cells.get("split") for row in rows)
        decimal_comma = has_decimal_comma(row.cells.get(name, "") for row in rows for name in TIMES)
        entries = []
        for row in rows:
            split = SPLITS.get(row.cells["split"].lower()) if has_splits else file_split
            if has_splits and not split:
                raise UserError(f'{row.where}: the split is "{row.cells["split"]}". Write train, val or test.')
            start, end = (self._time(row, name, decimal_comma) for name in ("start", "end"))
            if start is not None and end is None and row.cells.get("duration"):
                end = start + (self._time(row, "duration", decimal_comma) or 0)
            path = self.finder.find(row.cells["path"])
            group = clean_name(row.cells.get("group", "")).casefold() or None
            entries.append(Entry(path, None, split, group, start, end, in_frames=self.time_unit == "frames"))
        return entries

    def _time(self, row: Row, name: str, decimal_comma: bool) -> float | None:
        """Parses a cell as seconds, or as a frame's number: only the file's index can turn that into a time."""
        text = row.cells.get(name, "")
        if not text:
            return None
        if self.time_unit == "seconds":
            return parse_seconds(text, row.where, decimal_comma)
        digits = re.sub(r"\s*ms$", "", text) if self.time_unit == "milliseconds" else text
        if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", digits) and not decimal_comma:  # these units come in thousands
            digits = digits.replace(",", "")
        number = parse_seconds(digits, row.where, decimal_comma) or 0.0
        if re.search("[:s]", digits) or (self.time_unit == "frames" and not number.is_integer()):
            raise UserError(f'{row.where}: "{text}" is not a count of {self.time_unit}. Mend it, or data.time_unit.')
        return number if self.time_unit == "frames" else number / 1000


def _files(annotations: AnyPath) -> list[ListFile]:
    """Lists the annotation files, each with its split. The name of a file that is alone means nothing."""
    candidates = annotation_files(annotations, (".csv", ".tsv", ".txt", *READERS))
    texts = [path for path in candidates if path.suffix.lower() not in READERS]
    # Text lists come first, because a folder of them often holds other JSON or a workbook too.
    paths = texts if len(texts) == 1 or any(split_in_name(path.stem) for path in texts) else candidates
    if len(paths) == 1:
        return [ListFile(paths[0])]
    files = [ListFile(path, split) for path in paths if (split := split_in_name(path.stem))]
    if not files or len({file.split for file in files}) < len(files):
        raise UserError(f"{annotations} must hold one list a split, such as train.csv and val.csv. Or name a file.")
    return files if len(files) > 1 else [ListFile(files[0].path)]
