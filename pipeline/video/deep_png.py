"""PNG files of 16 bits a channel. Pillow drops the lower 8 of a colour picture as it decodes, and FFmpeg keeps them."""

import av
import numpy as np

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
