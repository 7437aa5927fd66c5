"""`data=descriptors`: a file of features for each item."""

from pathlib import Path

from pipeline.arrays.descriptors import DescriptorReader
from pipeline.arrays.synthetic import write_descriptors
from pipeline.catalog.source import Source
from pipeline.records import Reader
from pipeline.settings import Share


class Descriptors(Source):
    sequence: bool | None = None
    max_bad_fraction: Share = 0  # an odd array is a mistake, where an odd video is a fact of life

    def reader(self) -> Reader:
        return DescriptorReader(sequence=self.sequence)

    def generate(self, folder: Path) -> None:
        write_descriptors(folder)
