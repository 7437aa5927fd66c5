"""`data=frames`: each folder of numbered images is a video."""

from pydantic import PositiveFloat

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.pictures import Pictures
from pipeline.errors import UserError
from pipeline.images.frames import FrameReader
from pipeline.storage.base import AnyPath


class FrameFolders(Pictures):
    pattern: str | None = None
    fps: PositiveFloat = 30

    def reader(self) -> FrameReader:
        return FrameReader(pattern=self.pattern, fps=self.fps, short_side=self.short_side, bit_depth=self.bit_depth)

    def listing(self, root: AnyPath) -> Listing:
        entries, classes = super().listing(root)
        if not entries and not self.annotations:
            images = f"images called like {self.pattern} (data.pattern)" if self.pattern else "numbered images"
            raise UserError(f"data.root: no folder in {root} holds {images}. Each video is a folder below data.root.")
        return entries, classes
