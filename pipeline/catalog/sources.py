"""Each kind of file as a source."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from pipeline.arrays import DescriptorReader, NetCDFReader
from pipeline.arrays.netcdf import Missing
from pipeline.arrays.synthetic import write_descriptors, write_netcdf
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Number, OneClass
from pipeline.catalog.remarks import Remark
from pipeline.catalog.source import Listing, Source, Splits
from pipeline.errors import UserError
from pipeline.records import Entry, Reader
from pipeline.settings import Share
from pipeline.video import VideoReader
from pipeline.video.synthetic import write_videos


class Videos(Source):
    short_side: PositiveInt | None = None

    def reader(self) -> Reader:
        return VideoReader(short_side=self.short_side)


class Synthetic(Videos):
    def generate(self, folder: Path) -> None:
        write_videos(folder, videos_per_class=25)


class Descriptors(Source):
    sequence: bool | None = None
    max_bad_fraction: Share = 0  # an odd array is a mistake, where an odd video is a fact of life

    def reader(self) -> Reader:
        return DescriptorReader(sequence=self.sequence)

    def generate(self, folder: Path) -> None:
        write_descriptors(folder)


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
