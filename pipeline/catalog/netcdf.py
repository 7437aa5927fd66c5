"""`data=netcdf`: rows of a variable in NetCDF files."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import PositiveFloat

from pipeline.arrays.netcdf import Missing, NetCDFReader
from pipeline.arrays.synthetic import write_netcdf
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Number, OneClass
from pipeline.catalog.remarks import Remark
from pipeline.catalog.source import Listing, Source, Splits
from pipeline.errors import UserError
from pipeline.records import Entry


class NetCDF(Source):
    """`root` is a folder, or one file. Folders give splits, but no classes. `target` is a variable."""

    variable: str | None = None
    dimension: str | None = None
    missing: Missing = "nan"
    buffer_mb: PositiveFloat = 512

    def reader(self) -> NetCDFReader:
        options = self.model_dump(include={"variable", "target", "dimension", "missing", "buffer_mb"})
        if self.variable is None:
            if self.root:
                raise UserError("data.variable is not set. Name the input variable, and any target with data.target.")
            options |= {"variable": "x", "target": self.target or "y"}  # those of the generated data
        return NetCDFReader(**options)

    def folder(self) -> Path:
        return self.root.parent if self.root and self.root.is_file() else super().folder()

    def listing(self, root: Path) -> Listing:
        if self.root and self.root.is_file():
            self.refuse_table_keys("Leave the key out.")
            return [Entry(self.root.name)], None
        entries, classes = super().listing(root)
        return entries if self.annotations else [entry._replace(label=None) for entry in entries], classes

    def passed_over(self, root: Path) -> list[str]:
        return [] if self.root and self.root.is_file() else super().passed_over(root)

    def remarks(self, root: Path, items: Sequence[Item]) -> list[Remark]:
        if not items:
            return []
        reader = self.reader()
        dimension, spatial = reader.dimensions(root / items[0].entry.path)
        variable = f"{reader.variable}({', '.join(spatial)})"
        if self.dimension is None and spatial[dimension] and sum(spatial.values()) > 1:
            text = (
                f'{items[0].entry.path}: {variable} is a map, and samples along "{dimension}" would be strips of it. '
                "Name the dimension that counts samples with data.dimension, or give the variable a time dimension. "
                f"If you do want strips, set data.dimension={dimension}."
            )
            return [Remark(logging.ERROR, text)]
        return [Remark(logging.INFO, f'A sample is one step along the dimension "{dimension}" of {variable}.')]

    def read_annotations(self, annotations: Path, root: Path) -> Listing:
        return Source.read_annotations(self.model_copy(update={"target": None}), annotations, root)

    def load(
        self, splits: Collection[str] = ("train", "val"), *, classes: list[str] | None = None, strict: bool = True
    ) -> Splits:
        # The numbers to predict lie in the files, so a table's labels only stratify the split.
        source = self.model_copy(update={"labels": OneClass()}) if isinstance(self.labels, Number) else self
        return Source.load(source, splits, classes=classes, strict=strict)

    def generate(self, folder: Path) -> None:
        write_netcdf(folder)
