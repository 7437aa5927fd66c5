"""What `data=images` and `data=frames` share."""

import logging
from collections.abc import Sequence

from pydantic import PositiveInt

from pipeline.catalog.items import Item
from pipeline.catalog.remarks import Remark
from pipeline.catalog.sources.base import Source
from pipeline.images.pictures import LOOKED_AT, BitDepth, ImageReader, depth_advice
from pipeline.storage.base import AnyPath


class Pictures(Source):
    # Larger images are scaled down to this shorter side, in pixels, as they are decoded. That makes photographs several
    # times quicker to read.
    short_side: PositiveInt | None = None
    # How many bits of 16-bit PNG files are in use. A camera of 10 or 12 bits often writes its values unscaled, and they
    # would then arrive nearly black. Up to 20 files are looked at, and a warning gives the number.
    bit_depth: BitDepth = 16

    def reader(self) -> ImageReader:
        return ImageReader(short_side=self.short_side, bit_depth=self.bit_depth)

    def remarks(self, root: AnyPath, items: Sequence[Item]) -> list[Remark]:
        reader = self.reader()
        pngs = [item for item in items if item.stored.index.details.get("format") == "PNG"]
        files = [
            reader.picture_file(root / item.entry.path, item.stored.index, item.first + item.length // 2)
            for item in pngs[:: len(pngs) // LOOKED_AT + 1]
        ]
        advice = depth_advice(files, self.bit_depth, "data.bit_depth=")
        return [Remark(logging.WARNING, advice)] if advice else []
