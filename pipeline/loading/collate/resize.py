"""`collate=resize`."""

from pipeline.loading.collate.base import Draw
from pipeline.loading.collate.crop import Crop
from pipeline.plans import Box


class Resize(Crop):
    """The whole frame, stretched to the size."""

    def box(self, height: int, width: int, draw: Draw) -> Box:
        return Box(0, 0, height, width)
