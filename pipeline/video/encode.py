"""Writes H.264 that is quick to read at random."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

TICKS_PER_SECOND = 90_000
# A keyframe every 16 frames, and three B-frames that nothing refers to between references: a reader skips those.
FAST_ACCESS = "keyint=16:min-keyint=16:scenecut=0:bframes=3:b-adapt=0:b-pyramid=none:weightp=0"


def write_video(path: Path, frames: Iterable[np.ndarray], times: Iterable[float], *, crf: float = 20) -> None:
    """Writes RGB frames `[H, W, 3]` with even sides, shown at `times` (seconds), as MP4, whatever the name's suffix."""
    reformatter, last = VideoReformatter(), -1
    with av.open(f"file:{path.absolute()}", "w", format="mp4") as container:
        options = {"crf": str(crf), "preset": "veryfast", "tune": "fastdecode", "x264-params": FAST_ACCESS}
        stream = container.add_stream("libx264", rate=30, options=options)
        encoder = stream.codec_context
        encoder.thread_count = 1
        stream.time_base = encoder.time_base = Fraction(1, TICKS_PER_SECOND)
        encoder.colorspace, encoder.color_range = 6, 1  # BT.601, limited range
        for pixels, time in zip(frames, times):
            if last < 0:
                stream.height, stream.width = pixels.shape[:2]
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts = last = max(round(time * TICKS_PER_SECOND), last + 1)
            frame.time_base = encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
