"""`data=images` and `data=frames`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import PositiveFloat, PositiveInt

from pipeline.catalog.diagnostics import doubt
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.base import Source
from pipeline.errors import Diagnostic, UserError
from pipeline.images.frames import FrameReader
from pipeline.images.pictures import SAMPLED_FILES, BitDepth, ImageReader, depth_doubt
from pipeline.records import Reader
from pipeline.storage.base import AnyPath


class Pictures(Source):
    # Larger images are scaled down to this shorter side, in pixels, as they are decoded. That makes photographs several
    # times quicker to read.
    short_side: PositiveInt | None = None
    # How many bits of 16-bit PNG files are in use. Null means 16. A camera of 10 or 12 bits often writes its values
    # unscaled, so if up to 20 files all look like that, a run stops and asks.
    bit_depth: BitDepth | None = None

    def reader(self) -> Reader:
        return ImageReader(short_side=self.short_side, bit_depth=self.bit_depth or 16)

    def diagnose(self, root: AnyPath, items: Sequence[Item]) -> list[Diagnostic]:
        reader: Any = self.reader()
        pngs = [item for item in items if item.stored.index.details.get("format") == "PNG"]
        files = [
            reader.picture_file(root / item.entry.path, item.stored.index, item.first + item.length // 2)
            for item in pngs[:: len(pngs) // SAMPLED_FILES + 1]
        ]
        text = depth_doubt(files, self.bit_depth, "data.bit_depth=")
        return [doubt(text)] if text else []


class Images(Pictures):
    """JPEG, PNG and WebP files, each an item of one frame. Without `root`, pictures of stripes are generated."""

    generates_flippable = True

    def generate(self, folder: Path) -> None:
        """Draws stripes in two classes of direction, which no crop or flip changes, in any colour and size."""
        random = np.random.RandomState(0)  # the one NumPy generator whose stream never changes
        for axis, name in enumerate(["level", "upright"]):
            (folder / name).mkdir(parents=True)
            for number in range(100):
                places = np.indices(random.randint(64, 112, 2).tolist())[axis]
                wave = np.sin(places / random.uniform(1.5, 3) + random.uniform(0, 6))[..., None]
                pixels = 128 + wave * random.uniform(40, 90, 3) + random.uniform(-30, 30, (*places.shape, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number:03}.jpg", quality=90)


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
