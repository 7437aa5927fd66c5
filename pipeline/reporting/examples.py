"""Makes a small picture of a clip, for a page."""

import base64
import io

import numpy as np
from PIL import Image, ImageOps

FRAMES = 4  # how many frames of a clip an example shows
SIDE = 256  # of a frame, in pixels


def filmstrip(frames: list[Image.Image]) -> str:
    """Returns the frames side by side, as a JPEG in base64."""
    strip = np.concatenate([np.asarray(ImageOps.contain(frame, (SIDE, SIDE))) for frame in frames], axis=1)
    content = io.BytesIO()
    Image.fromarray(strip).save(content, "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()
