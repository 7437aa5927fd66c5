"""`collate=pad`: the whole frame, fitted into the size between black bars."""

from collections.abc import Sequence

import numpy as np

from pipeline.loading.collate.crop import Box
from pipeline.loading.collate.resize import Resize


class Pad(Resize):
    def resize(self, frames: Sequence[np.ndarray], box: Box, flip: bool, out: np.ndarray) -> None:
        height, width = out.shape[-2:]
        scale = min(height / box.height, width / box.width)
        rows, columns = max(1, round(box.height * scale)), max(1, round(box.width * scale))
        top, left = (height - rows) // 2, (width - columns) // 2
        out[...] = 0
        super().resize(frames, box, flip, out[..., top : top + rows, left : left + columns])
