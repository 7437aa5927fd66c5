"""`fields=[activity]`."""

import numpy as np
from pipeline.loading.fields.base import Field
from pipeline.loading.fields.view import ClipView


class Activity(Field):
    """How much the whole picture changes from frame to frame, as `batch["activity"]`, `[B]`."""

    every: int = 4  # it looks at every n-th row and column

    def layout(self, frames: int) -> np.dtype:
        """The dtype and shape of one clip's value."""
        return np.dtype(np.float32)

    def value(self, clip: ClipView) -> float:
        """It must depend on nothing but the clip. For random numbers, use `clip.random("a purpose")`."""
        frames = np.array([frame[:: self.every, :: self.every] for frame in clip.frames], np.float32)
        return float(np.abs(np.diff(frames, axis=0)).mean() / 255)
