"""`collate=pad`."""

from pipeline.loading.collate.resize import Resize
from pipeline.plans import Box, Size


class Pad(Resize):
    """The whole frame in its own proportions, fitted into the size between black bars."""

    def place_box(self, box: Box, size: Size) -> Box:
        height, width = size
        scale = min(height / box.height, width / box.width)
        rows = max(1, round(box.height * scale))
        columns = max(1, round(box.width * scale))
        return Box((height - rows) // 2, (width - columns) // 2, rows, columns)
