"""Opens a video that may come from anyone, and turns its frames into upright RGB arrays."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.reformatter import VideoReformatter

from pipeline.errors import BadFile

MAX_PIXELS = 8192 * 8192
MAX_FRAMES = 10_000_000

# Only formats that hold their own data. A playlist or a concat script would make FFmpeg open what it names.
FORMATS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,m4v,h264,hevc,flv,asf,ogg,mxf,dv,gif,ivf,yuv4mpegpipe"
SAFE = {"protocol_whitelist": "file", "format_whitelist": FORMATS}
# Opening normally decodes a frame of each stream to learn what the index knows already: 13 ms at 720p, not 0.4.
NO_PROBING = {"codec_whitelist": "none", "probesize": "32"}
# av 18 raises on a tag that is not UTF-8, unless told not to. av 19 has no such argument.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


@contextmanager
def open_video(
    path: Path, stream_index: int | None = None, *, probing: bool = True
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container and its best (or given) video stream. FFmpeg's errors in the block become `BadFile`."""
    limits: dict[str, Any] = {"max_pixels": str(MAX_PIXELS)}
    options = SAFE if probing else SAFE | NO_PROBING
    try:
        # Without "file:", FFmpeg reads the name "cam1:12.mp4" as a URL.
        container = av.open(f"file:{path.absolute()}", options=limits, container_options=options, **LENIENT_TAGS)
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise BadFile(path, str(error.strerror)) from None
        raise BadFile(path, f"not a video, or truncated before its index ({error.strerror})") from None
    with container:
        stream = _best_stream(path, container) if stream_index is None else container.streams[stream_index]
        assert isinstance(stream, av.VideoStream)
        decoder = stream.codec_context
        if decoder is None:
            raise BadFile(path, "no decoder for its video codec")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise BadFile(path, f"frames of {decoder.width} x {decoder.height} are over the limit of 8192 x 8192")
        decoder.thread_count = 1  # workers are the parallelism, and decoder threads do not survive a fork
        decoder.options = limits
        for other in container.streams:
            if other.index != stream.index:
                other.discard = Discard.all
        try:
            yield container, stream
        except av.FFmpegError as error:
            raise BadFile(path, f"cannot be decoded ({error.strerror})") from None


def demux(container: Any, stream: av.VideoStream) -> Iterator[av.Packet]:
    """PyAV's own generator leaks memory if it is dropped half-way without being closed. This one closes it."""
    with closing(container.demux(stream)) as packets:
        yield from packets


def _best_stream(path: Path, container: InputContainer) -> av.stream.Stream:
    moving = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not moving:
        raise BadFile(path, "no video stream" + (", only cover art" if container.streams.video else ""))
    best = container.streams.best("video")
    return next((stream for stream in moving if best and stream.index == best.index), moving[0])


def capped(height: int, width: int, short_side: int | None) -> tuple[int, int]:
    """720 x 1280 with a short side of 256 is 256 x 455. Nothing is enlarged."""
    scale = min(1.0, short_side / min(height, width)) if short_side else 1.0
    return round(height * scale), round(width * scale)


class ToRgb:
    """Converts frames to upright `[height, width, 3]`, whatever size they have: it can change mid-stream."""

    def __init__(self, height: int, width: int, quarter_turns: int) -> None:
        self.height, self.width = (width, height) if quarter_turns % 2 else (height, width)
        self.quarter_turns = quarter_turns
        # The default converter has threads, and a process forked after its first use hangs.
        self.reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        pixels = self.reformatter.reformat(frame, self.width, self.height, "rgb24", threads=1).to_ndarray()
        return np.rot90(pixels, self.quarter_turns) if self.quarter_turns else pixels
