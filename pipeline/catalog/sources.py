"""`data=folder`, `data=list` and `data=synthetic`: video files."""

from pathlib import Path

from pydantic import PositiveInt

from pipeline.catalog.source import Source
from pipeline.exports import lazy
from pipeline.records import Reader
from pipeline.video import VideoReader
from pipeline.video.synthetic import write_videos


class Videos(Source):
    short_side: PositiveInt | None = None

    def reader(self) -> Reader:
        return VideoReader(short_side=self.short_side)


class Synthetic(Videos):
    def generate(self, folder: Path) -> None:
        write_videos(folder, videos_per_class=25)


__getattr__ = lazy(__package__, descriptors="Descriptors", netcdf="NetCDF")
