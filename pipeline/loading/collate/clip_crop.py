"""`collate=clip_crop`."""

import math
import random
from typing import Annotated

from pydantic import AfterValidator, PositiveFloat

from pipeline.loading.collate.base import Draw
from pipeline.loading.collate.crop import Crop, Fraction
from pipeline.plans import Box

Ordered = AfterValidator(lambda bounds: tuple(sorted(bounds)))


class ClipCrop(Crop):
    """A random resized crop for each clip. Validation takes the centre."""

    scale: Annotated[tuple[Fraction, Fraction], Ordered] = (0.4, 1.0)  # the range of a box's share of the frame's area
    # The range of a box's width over its height, relative to the width over height of `size`.
    ratio: Annotated[tuple[PositiveFloat, PositiveFloat], Ordered] = (0.75, 1.3333)

    def box(self, height: int, width: int, draw: Draw) -> Box:
        return self._random_box(height, width, draw.for_clip("crop"))

    def box_is_random(self) -> bool:
        return True

    def _random_box(self, height: int, width: int, rng: random.Random) -> Box:
        for _ in range(10):
            area = height * width * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(*map(math.log, self.ratio))) * (self.shape[1] / self.shape[0])
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                break
        rows, columns = min(max(rows, 1), height), min(max(columns, 1), width)
        return Box(int(rng.random() * (height - rows + 1)), int(rng.random() * (width - columns + 1)), rows, columns)
