"""`data=list`: from the cells of annotation files to entries. The kind of labels has the last word."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.catalog.cells import clean_name, has_decimal_comma, parse_seconds
from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.columns import NO_COLUMN, ColumnNames, TimeUnit, kept_values
from pipeline.catalog.folders import FileFinder
from pipeline.catalog.headerless import labelled, read_headerless
from pipeline.catalog.labels import Annotations, Labels, ListedRow, Listing, OneClass
from pipeline.catalog.published import Context, Indexes, adapted
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables import Row, Table, annotation_files, read_table
from pipeline.catalog.typed_tables import READERS
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.stores import AnyPath

TIMES = ("start", "end", "duration")


class ListFile(NamedTuple):
    path: AnyPath
    split: str | None = None  # of the rows that name none
    folder: str = ""  # that its paths are relative to, within the root, such as "train/"


def read_lists(annotations: AnyPath, root: AnyPath, suffixes: Collection[str], encoding: str) -> list[Entry]:
    """For callers in Python: the entries, with every setting at its default."""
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

    def read(self, annotations: AnyPath) -> Listing:
        """One file, or a folder of files whose names give their split, such as train.csv and val.csv."""
        return self.labels.entries(self.rows(_files(annotations)))

    def rows(self, files: Sequence[ListFile]) -> Annotations:
        rows: list[Row] = []
        entries: list[Entry] = []
        label_column = unclaimed = None
        for path, split, folder in files:
            table = self._table(path, split, folder)
            rows += table.rows
            entries += self._entries(table.rows, split)
            if table.header and "label" in table.columns:
                label_column = table.header[table.columns["label"]]
            elif table.others and split != "test" and self.columns.label != NO_COLUMN:
                unclaimed = f'{path} has no "label" column, only {", ".join(table.header)}.'
        kept = {
            name: kept_values([(row.where, row.cells.get(f"keep {name}", "")) for row in rows]) for name in self.keep
        }
        listed = []
        for at, (row, entry) in enumerate(zip(rows, entries)):
            if kept:
                entry = entry._replace(values={name: values[at] for name, values in kept.items()})
            label = "" if self.columns.label == NO_COLUMN else row.cells.get("label", "")
            listed.append(ListedRow(row.where, entry, label, row.others))
        return Annotations(listed, label_column, unclaimed, self.finder, self.class_file)

    def _table(self, path: AnyPath, split: str | None, folder: str) -> Table:
        """The file's plain rows, with paths that are relative to the root."""
        table = self._cells(path, split)
        for row in table.rows:
            row.cells["path"] = self.finder.relative(row.cells["path"], row.where, folder)
        table = adapted(table, Context(self.finder, self.indexes, self.time_unit))
        several = self.labels.several_in_a_list or self.columns.label == NO_COLUMN
        return table._replace(rows=[labelled(row, several=several) for row in table.rows])

    def _cells(self, path: AnyPath, split: str | None) -> Table:
        """The file's rows of cells, with every column that the settings name."""
        needed = self.columns.named() | {f"keep {name}": name for name in self.keep}
        if split == "test":  # whose answers may be secret
            needed = {role: name for role, name in self.columns.named().items() if role != "label"}
        read = READERS.get(path.suffix.lower(), read_table)
        table = read(path, self.encoding, self.columns.accepted(self.time_unit, self.keep))
        if table is None and needed:
            raise UserError(
                f'{path} has no header with a "{self.columns.path or "path"}" column. '
                "Add a header, or name the column of files with data.columns.path."
            )
        if table is None:
            return Table([], {}, read_headerless(path, self.encoding, self.finder.listed_suffixes))
        for role, name in needed.items():
            if role not in table.columns:
                keys = {"label": "data.columns.label or data.target"}.get(role, f"data.columns.{role}")
                keys = "data.keep or sampler.column" if role.startswith("keep") else keys
                raise UserError(f'{path} has no column "{name}", only {", ".join(table.header)}. Mend {keys}.')
        if table.rows and re.fullmatch(r"(grand )?totals?:?", table.rows[-1].cells["path"], re.IGNORECASE):
            table.rows.pop()  # a spreadsheet's last row
        self.columns.check_times(table, path, expected=self.labels.rows_are_marks)
        return table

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
        """Seconds, or else a frame's number: only the file's index can turn that into a time."""
        text = row.cells.get(name, "")
        if not text or self.time_unit == "seconds":
            return parse_seconds(text, row.where, decimal_comma) if text else None
        digits = re.sub(r"\s*ms$", "", text) if self.time_unit == "milliseconds" else text
        if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", digits) and not decimal_comma:  # these units come in thousands
            digits = digits.replace(",", "")
        number = parse_seconds(digits, row.where, decimal_comma) or 0.0
        if re.search("[:s]", digits) or (self.time_unit == "frames" and not number.is_integer()):
            raise UserError(f'{row.where}: "{text}" is not a count of {self.time_unit}. Mend it, or data.time_unit.')
        return number if self.time_unit == "frames" else number / 1000


def _files(annotations: AnyPath) -> list[ListFile]:
    """Each file with its split. The name of a file that is alone means nothing."""
    found = annotation_files(annotations, (".csv", ".tsv", ".txt", *READERS))
    texts = [path for path in found if path.suffix.lower() not in READERS]
    # Text lists come first, because a folder of them often holds other JSON or a workbook too.
    paths = texts if len(texts) == 1 or any(split_in_name(path.stem) for path in texts) else found
    if len(paths) == 1:
        return [ListFile(paths[0])]
    files = [ListFile(path, split) for path in paths if (split := split_in_name(path.stem))]
    if not files or len({file.split for file in files}) < len(files):
        raise UserError(f"{annotations} must hold one list a split, such as train.csv and val.csv. Or name a file.")
    return files if len(files) > 1 else [ListFile(files[0].path)]
