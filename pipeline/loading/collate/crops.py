"""`collate=batch_crop`, `center_crop`, `resize` and `pad`."""

from pipeline.loading.collate.base import Collate, Draw
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.loading.collate.crop import Crop
from pipeline.plans import Box, Size


class BatchCrop(ClipCrop):
    """One random box and one flip for the whole batch. Frames of another size get the same relative box."""

    def box(self, height: int, width: int, draw: Draw) -> Box:
        first_height, first_width, _ = draw.first_shape
        box = self._random_box(first_height, first_width, draw.for_batch("crop"))
        top, left = box.top * height // first_height, box.left * width // first_width
        rows, columns = box.height * height // first_height, box.width * width // first_width
        return Box(top, left, max(rows, 1), max(columns, 1))

    def flips(self, draw: Draw) -> bool:
        return draw.for_batch("flip").random() < 0.5


class CenterCrop(Crop):
    """Crops the centre of the frame. Validation uses this crop in place of any random one."""

    def box(self, height: int, width: int, draw: Draw) -> Box:
        return self.center_box(height, width, draw)

    def with_crops(self, crops: int) -> Collate | None:
        return self.model_copy(update={"crops": crops})


class Resize(Crop):
    """The whole frame, stretched to the size."""

    def box(self, height: int, width: int, draw: Draw) -> Box:
        return Box(0, 0, height, width)


class Pad(Resize):
    """The whole frame in its own proportions, fitted into the size between black bars."""

    def place_box(self, box: Box, size: Size) -> Box:
        height, width = size
        scale = min(height / box.height, width / box.width)
        rows = max(1, round(box.height * scale))
        columns = max(1, round(box.width * scale))
        return Box((height - rows) // 2, (width - columns) // 2, rows, columns)
