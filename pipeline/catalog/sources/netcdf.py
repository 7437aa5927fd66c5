"""`data=netcdf`: rows of a variable in NetCDF files."""

import logging
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

from pydantic import PositiveFloat

from pipeline.arrays.netcdf import WHOLE, Missing, NetCDFReader, Variables
from pipeline.arrays.netcdf_series import SeriesReader
from pipeline.arrays.synthetic import write_netcdf
from pipeline.catalog.folders import read_folders
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Listing, OneClass
from pipeline.catalog.sources.base import Source, Splits, read_annotations, usable_indexes
from pipeline.catalog.sources.keys import refuse_table_keys
from pipeline.errors import Diagnostic, UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath
from pipeline.storage.members import is_archive

log = logging.getLogger(__name__)


class NetCDF(Source):
    """Rows of variables in NetCDF-3 or NetCDF-4 files. `root` is a folder or one file, and without it some are
    generated. Folders give splits, but no classes. `target` is a variable.
    """

    # The input variable, written `group/name` if it is in a group. A list of variables with the same dimensions gives
    # channels, on each row's first axis. Null means the only one besides coordinates, their bounds and the target.
    variable: Variables | None = None
    # The dimension that counts samples. `none` makes each file one sample. Null means the variable's first, but the run
    # stops if that is an axis of a map, as in `t2m(lat, lon)`, because each sample would be a strip of the scene.
    dimension: str | None = None
    join: bool = False  # whether the files of a folder are one series, whose clips run from file to file
    cut_at_gaps: bool = True  # whether an item is cut where its time jumps, so that no clip runs across the gap
    # What a missing value becomes: `nan`, a number, or an `error`. `model=mlp` takes a NaN input as the feature's mean,
    # and a NaN target as no error.
    missing: Missing = "nan"
    # The megabytes of decompressed blocks that each worker keeps, which the variables of a series share equally. A file
    # in an archive or a bucket is fetched whole and kept there too, so one that is larger than half of this is refused.
    buffer_mb: PositiveFloat = 512

    def reader(self) -> NetCDFReader:
        options = self.model_dump(include={"variable", "target", "dimension", "missing", "buffer_mb"})
        if self.variable is None and not self.root:
            options |= {"variable": "x", "target": self.target or "y"}  # those of the generated data
        return (SeriesReader if self.join else NetCDFReader)(**options)

    def _only_file(self) -> AnyPath | None:
        """Returns `root` if it names one NetCDF file, and not a folder or an archive."""
        is_one = self.root and self.root.is_file() and not is_archive(self.root.name)
        return self.root if is_one else None

    def folder(self) -> AnyPath:
        file = self._only_file()
        return file.parent if file else super().folder()

    def listing(self, root: AnyPath) -> Listing:
        if file := self._only_file():
            refuse_table_keys(self, "Leave the key out.")
            if self.join:
                raise UserError(f"data.join joins the files of a folder, and {file} is one file. Name its folder.")
            return [Entry(file.name)], None
        if self.annotations:
            return read_annotations(self.model_copy(update={"target": None}), self.annotations, root)
        refuse_table_keys(self, "Add data.annotations=FILE, or leave the key out.")
        reader = self.reader()
        if not self.join:
            return [entry._replace(label=None) for entry in read_folders(root, reader.suffixes)], None
        # With a slash after it, the series train/ lies in its split's folder as a file would.
        series = read_folders(root, (), lambda root: [f"{folder}/" for folder in reader.find(root)])
        return self._with_validation(root, [Entry(entry.path[:-1], split=entry.split) for entry in series]), None

    def _with_validation(self, root: AnyPath, entries: list[Entry]) -> list[Entry]:
        """Splits a single training series, so that its end is validation. With several, validation takes whole ones."""
        training = [entry for entry in entries if entry.split != "test"]
        if len(training) != 1 or training[0].split == "val" or not self.val_fraction or self.fold is not None:
            return entries
        index = usable_indexes(self, root, [training[0].path]).get(training[0].path)
        length = index.length if index else 0
        cut = round(length * (1 - self.val_fraction))
        if not 0 < cut < length:
            return entries
        log.info(f"There is one series, so validation takes the last {length - cut:,} of its rows.")
        whole = training[0]._replace(in_frames=True)
        halves = [whole._replace(split="train", start=0, end=cut), whole._replace(split="val", start=cut)]
        return [*halves, *(entry for entry in entries if entry.split == "test")]

    def passed_over(self, root: AnyPath) -> list[str]:
        return [] if self._only_file() else super().passed_over(root)

    def fix_for(self, reason: str) -> str:
        if reason.startswith("no variable") and not self.join and not self._only_file():
            return "If the variables lie in separate files, add data.join=true. "
        return super().fix_for(reason)

    def cut_items(self, items: list[Item]) -> list[Item]:
        stretches = []
        for item in items:
            stop = item.first + item.length
            gaps = [row for row in item.stored.index.details["gaps"] if item.first < row < stop and self.cut_at_gaps]
            stretches += [item._replace(first=a, length=b - a) for a, b in pairwise([item.first, *gaps, stop])]
        if gap_count := len(stretches) - len(items):
            log.info(f"Time jumps in {gap_count:,} places, so the items are cut there (data.cut_at_gaps).")
        return stretches

    def diagnose(self, root: AnyPath, items: Sequence[Item]) -> list[Diagnostic]:
        if not items:
            return []
        reader = self.reader()
        paths = {", ".join(item.stored.index.details.get("inputs", reader.inputs)): item.entry.path for item in items}
        if len(paths) > 1:
            examples = ", ".join(f"{names} in {path}" for names, path in list(paths.items())[:3])
            fix = "Name one with data.variable. For channels, name several, and add data.join=true."
            return [Diagnostic(f"The files have different variables: {examples}. {fix}", logging.ERROR)]
        return _about_series(items) if self.join else [self._about_rows(root, items[0].entry.path, *paths)]

    def _about_rows(self, root: AnyPath, path: str, names: str) -> Diagnostic:
        dimension, spatial = self.reader().dimensions(root / path)
        variable = f"{names}({', '.join(spatial)})"
        if dimension == WHOLE:
            return Diagnostic(f"A sample is one file's whole {variable}.", logging.INFO)
        if self.dimension is None and spatial[dimension] and sum(spatial.values()) > 1:
            text = (
                f'{path}: {variable} is a map, and samples along "{dimension}" would be strips of it. '
                f"If each file is one sample, set data.dimension={WHOLE}, or data.join=true for clips across files. "
                f"If you do want strips, set data.dimension={dimension}."
            )
            return Diagnostic(text, logging.ERROR)
        return Diagnostic(f'A sample is one step along the dimension "{dimension}" of {variable}.', logging.INFO)

    def load(
        self, splits: Collection[str] = ("train", "val"), *, classes: list[str] | None = None, strict: bool = True
    ) -> Splits:
        # The numbers to predict lie in the files, so a table's labels only stratify the split.
        source = self.read_as(OneClass()) if self.labels.kind == "number" else self
        return Source.load(source, splits, classes=classes, strict=strict)

    def generate(self, folder: Path) -> None:
        write_netcdf(folder)


def _about_series(items: Sequence[Item]) -> list[Diagnostic]:
    series = {item.entry.path: item.stored.index for item in items}
    files = sum(len(index.details["files"]) for index in series.values())
    rows = sum(index.length for index in series.values())
    return [Diagnostic(f"{files:,} files are joined into {len(series):,} series, with {rows:,} rows.", logging.INFO)]
