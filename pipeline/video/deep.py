"""Reads frames of more than 8 bits without losing any: 16-bit PNG files, and videos of depth."""

import av
import numpy as np
from PIL import Image

from pipeline.video.container import ToRgb

HEADER_BYTES = 25


def is_deep_png(content: bytes) -> bool:
    """Returns whether this is a PNG of 16 bits a channel. The file's first `HEADER_BYTES` are enough."""
    return content.startswith(b"\x89PNG") and content[HEADER_BYTES - 1 : HEADER_BYTES] == b"\x10"


def deep_values(content: bytes) -> np.ndarray:
    """Returns the stored values as `[height, width, 3]`, without any alpha."""
    decoder = av.CodecContext.create("png", "r")
    decoder.thread_count = 1
    (frame,) = [*decoder.decode(av.Packet(content)), *decoder.decode(None)]  # type: ignore[attr-defined]
    plane = frame.planes[0]
    channels = len(frame.format.components)
    rows = np.frombuffer(bytes(plane), ">u2").reshape(frame.height, -1)[:, : frame.width * channels]
    return rows.reshape(frame.height, frame.width, channels)[..., [0, 1, 2] if channels >= 3 else [0, 0, 0]]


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
