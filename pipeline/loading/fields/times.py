"""`fields=[times]`."""

import numpy as np

from pipeline.loading.fields.base import Field
from pipeline.loading.fields.view import ClipView


class Times(Field):
    """When a player shows each of the clip's frames, as float64 `[B, T]` seconds."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype((np.float64, (frames,)))

    def value(self, clip: ClipView) -> np.ndarray:
        return clip.times
