"""`data=frames`: each folder of numbered images is a video."""

from pydantic import PositiveFloat

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.pictures import Pictures
from pipeline.errors import UserError
from pipeline.images.frames import FrameReader
from pipeline.storage.base import AnyPath


class FrameFolders(Pictures):
    """Folders of numbered images, each of which is one video. They lie in class folders, or a list names them."""

    # The frames' names, such as `img_*.jpg`, `img_{:05}.jpg` or `img_%05d.jpg`, or `'*'` for dates and times. Null
    # takes the images whose names differ only in their last number, and leaves optical flow (`x_00001.jpg`,
    # `flow_y_00001.jpg`) alone. A folder with any other second series is unusable until you choose one.
    pattern: str | None = None
    fps: PositiveFloat = 30  # the frame rate, for `clip.fps` and for times in a list

    def reader(self) -> FrameReader:
        return FrameReader(
            pattern=self.pattern, fps=self.fps, short_side=self.short_side, bit_depth=self.bit_depth or 16
        )

    def listing(self, root: AnyPath) -> Listing:
        entries, classes = super().listing(root)
        if not entries and not self.annotations:
            images = f"images called like {self.pattern} (data.pattern)" if self.pattern else "numbered images"
            raise UserError(f"data.root: no folder in {root} holds {images}. Each video is a folder below data.root.")
        return entries, classes
