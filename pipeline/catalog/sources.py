"""`data=folder`, `data=list` and `data=synthetic`: video files."""

from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from pipeline.catalog.source import Source
from pipeline.exports import lazy
from pipeline.records import Reader
from pipeline.video import VideoReader
from pipeline.video.synthetic import write_videos


class Videos(Source):
    short_side: PositiveInt | None = None
    pixels: Literal["rgb", "yuv"] = "rgb"  # the form in which frames are cropped, resized and cached

    def fixed(self) -> dict[str, Any]:
        return super().fixed() | {"pixels": self.pixels}

    def reader(self) -> Reader:
        if self.pixels == "yuv":
            from pipeline.video.planes import PlanesReader

            return PlanesReader(short_side=self.short_side)
        return VideoReader(short_side=self.short_side)


class Synthetic(Videos):
    def generate(self, folder: Path) -> None:
        write_videos(folder, videos_per_class=25)


__getattr__ = lazy(__package__, descriptors="Descriptors", netcdf="NetCDF")
