"""`collate=center_crop`."""

from pipeline.loading.collate.base import Collate, Draw
from pipeline.loading.collate.crop import Crop
from pipeline.plans import Box


class CenterCrop(Crop):
    """Crops the centre of the frame. Validation uses this crop in place of any random one."""

    def box(self, height: int, width: int, draw: Draw) -> Box:
        return self.center_box(height, width, draw)

    def with_crops(self, crops: int) -> Collate | None:
        return self.model_copy(update={"crops": crops})
