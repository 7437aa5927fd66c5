"""`collate=batch_crop`."""

from pipeline.loading.collate.base import Draw
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.plans import Box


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
