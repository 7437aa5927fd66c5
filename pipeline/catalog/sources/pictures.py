"""What `data=images` and `data=frames` share."""

from collections.abc import Sequence
from typing import Any

from pydantic import PositiveInt

from pipeline.catalog.items import Item
from pipeline.catalog.remarks import Remark, doubt
from pipeline.catalog.sources.base import Source
from pipeline.images.pictures import LOOKED_AT, BitDepth, ImageReader, depth_doubt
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

    def remarks(self, root: AnyPath, items: Sequence[Item]) -> list[Remark]:
        reader: Any = self.reader()
        pngs = [item for item in items if item.stored.index.details.get("format") == "PNG"]
        files = [
            reader.picture_file(root / item.entry.path, item.stored.index, item.first + item.length // 2)
            for item in pngs[:: len(pngs) // LOOKED_AT + 1]
        ]
        text = depth_doubt(files, self.bit_depth, "data.bit_depth=")
        return [doubt(text)] if text else []
