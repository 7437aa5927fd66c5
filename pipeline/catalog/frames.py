"""`data=frames`: each folder of numbered images is a video."""

from pydantic import PositiveFloat, PositiveInt

from pipeline.catalog.source import Source
from pipeline.images.frames import FrameReader
from pipeline.records import Reader


class FrameFolders(Source):
    pattern: str | None = None
    fps: PositiveFloat = 30
    short_side: PositiveInt | None = None

    def reader(self) -> Reader:
        return FrameReader(pattern=self.pattern, fps=self.fps, short_side=self.short_side)
