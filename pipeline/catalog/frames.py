"""`data=frames`: each folder of numbered images is a video."""

from pydantic import PositiveFloat, PositiveInt

from pipeline.catalog.source import Listing, Source
from pipeline.errors import UserError
from pipeline.images.frames import FrameReader
from pipeline.records import Reader
from pipeline.stores import AnyPath


class FrameFolders(Source):
    pattern: str | None = None
    fps: PositiveFloat = 30
    short_side: PositiveInt | None = None

    def reader(self) -> Reader:
        return FrameReader(pattern=self.pattern, fps=self.fps, short_side=self.short_side)

    def listing(self, root: AnyPath) -> Listing:
        entries, classes = super().listing(root)
        if not entries and not self.annotations:
            images = f"images called like {self.pattern} (data.pattern)" if self.pattern else "numbered images"
            raise UserError(f"data.root: no folder in {root} holds {images}. Each video is a folder below data.root.")
        return entries, classes
