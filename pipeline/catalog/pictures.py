"""What `data=images` and `data=frames` share."""

import logging
from collections.abc import Sequence

from pydantic import PositiveInt

from pipeline.catalog.items import Item
from pipeline.catalog.remarks import Remark
from pipeline.catalog.source import Source
from pipeline.images.pictures import BitDepth, ImageReader, brightest_value
from pipeline.stores import AnyPath

LOOKED_AT = 20  # items
CAMERA_DEPTHS = (8, 10, 12, 14, 16)


class Pictures(Source):
    short_side: PositiveInt | None = None
    bit_depth: BitDepth = 16

    def reader(self) -> ImageReader:
        return ImageReader(short_side=self.short_side, bit_depth=self.bit_depth)

    def remarks(self, root: AnyPath, items: Sequence[Item]) -> list[Remark]:
        """A camera of 10 bits writes 0 to 1023 into a file of 16. Scaled as 16 bits, those would be 0 to 3."""
        reader, values = self.reader(), {}
        pngs = [item for item in items if item.stored.index.details.get("format") == "PNG"]
        for item in pngs[:: len(pngs) // LOOKED_AT + 1]:
            file = reader.picture(root / item.entry.path, item.stored.index, item.first + item.length // 2)
            if value := brightest_value(file):
                values[file] = value
        if not values:
            return []
        brightest = max(values, key=values.__getitem__)
        fitting = next(depth for depth in CAMERA_DEPTHS if values[brightest] < 2**depth)
        if values[brightest] >= 2**self.bit_depth:
            outcome = f"which is cut off at white with data.bit_depth={self.bit_depth}"
        elif fitting < self.bit_depth == 16:
            outcome = f"which arrives as {values[brightest] >> 8} of 255"
        else:
            return []
        text = f"The brightest value in {len(values)} PNG files of 16 bits is {values[brightest]:,} ({brightest})"
        return [Remark(logging.WARNING, f"{text}, {outcome}. For the whole range, set data.bit_depth={fitting}.")]
