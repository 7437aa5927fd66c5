"""Decodes depth video, whose pixels are 12-bit codes for distances."""

import av
import numpy as np
from PIL import Image

from pipeline.video.container import ToRgb


def shrunk(depth: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resizes by nearest neighbour. Blending a near and a far pixel would make a point in mid-air."""
    if depth.shape == (height, width):
        return depth
    return np.asarray(Image.fromarray(depth).resize((width, height), Image.Resampling.NEAREST))


class ToDepth(ToRgb):
    """Converts frames to upright `[height, width]`. `distances` has the value of each code."""

    def __init__(self, distances: np.ndarray, height: int, width: int, quarter_turns: int, mirrored: bool) -> None:
        super().__init__(height, width, quarter_turns, mirrored)
        self.distances = distances

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        codes = self.reformatter.reformat(frame, format="gray12le", threads=1).to_ndarray()
        depth = shrunk(self.distances.take(codes.astype(int), mode="clip"), self.height, self.width)
        return np.rot90(depth[:, ::-1] if self.mirrored else depth, self.quarter_turns)
