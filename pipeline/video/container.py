"""Opens untrusted video files, and turns their frames into upright RGB arrays."""

import errno
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.reformatter import VideoReformatter

from pipeline.common.transient import has_memory
from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath, StoredPath
from pipeline.storage.folders import file_stat
from pipeline.video.faults import explained, is_cut_matroska
from pipeline.video.kinds import FORMATS
from pipeline.video.stored import Feed

MAX_PIXELS = 8192 * 8192
MAX_FRAMES = 10_000_000
MAX_STILLS = 10  # frames; a track of more is a video, however slow
SAFE = {"protocol_whitelist": "file", "format_whitelist": FORMATS}
# By default FFmpeg decodes a frame of each stream on opening, to learn what our index already knows. Without that
# probing, opening a 720p file takes 0.4 ms instead of 13.
NO_PROBING = {"codec_whitelist": "none", "probesize": "32"}
# av 18 raises on a tag that is not UTF-8, unless told not to. av 19 has no such argument.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
DECODER_SETTINGS = (
    *("width", "height", "pix_fmt", "extradata", "codec_tag", "bits_per_coded_sample", "field_order"),
    *("colorspace", "color_range", "color_primaries", "color_trc", "reorder_depth", "thread_count"),
)
LIMITS: dict[str, Any] = {"max_pixels": str(MAX_PIXELS)}


@contextmanager
def open_container(path: AnyPath, options: dict[str, str], fault: str) -> Iterator[InputContainer]:
    """Yields the opened container. `fault` is the reason to report if it cannot be opened.

    `explained` translates any errors in the block.
    """
    with Feed(path) if isinstance(path, StoredPath) else nullcontext() as feed:
        with explained(path, fault):
            container = _open(path, feed, options)
        with explained(path), container:
            yield container


@contextmanager
def open_video(
    path: AnyPath, stream_index: int | None = None, *, probing: bool = True
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Yields the container and its best (or given) video stream. `explained` translates errors in the block."""
    options = SAFE if probing else SAFE | NO_PROBING
    with open_container(path, options, "not a video, or truncated before its index") as container:
        if stream_index is not None and stream_index >= len(container.streams):
            raise BadFile(path, "its video stream is not in its header")
        stream = _best_stream(path, container) if stream_index is None else container.streams[stream_index]
        assert isinstance(stream, av.VideoStream)
        decoder = stream.codec_context
        if decoder is None:
            raise BadFile(path, "no decoder for its video codec")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise BadFile(path, f"frames of {decoder.width} x {decoder.height} are over the limit of 8192 x 8192")
        decoder.options = dict(LIMITS)
        select_stream(container, stream)
        yield container, stream


def select_stream(container: InputContainer, stream: av.stream.Stream) -> None:
    """Makes the container skip its other streams, and limits this stream's decoder to one thread."""
    stream.codec_context.thread_count = 1  # workers are the parallelism, and decoder threads do not survive a fork
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all


def _open(path: AnyPath, feed: Feed | None, options: dict[str, str]) -> InputContainer:
    url = f"file:{path.absolute()}" if isinstance(path, Path) else ""  # or FFmpeg reads "cam1:12.mp4" as a URL
    if feed:
        options = options | {"protocol_whitelist": "none"}
    try:
        return av.open(feed or url, "r", options=LIMITS, container_options=options, **LENIENT_TAGS)
    except av.FFmpegError as error:
        if is_cut_matroska(path, error):
            raise BadFile(path, "truncated in its header") from None
        end = None if isinstance(error, OSError) else _torn_fragment(path)
        if not end:
            raise
    if feed:
        feed.position, feed.size = 0, end
    else:
        url = f"subfile,,end,{end},,:{url}"
        options = options | {"protocol_whitelist": "file,subfile"}
    return av.open(feed or url, "r", options=LIMITS, container_options=options, **LENIENT_TAGS)


def _torn_fragment(path: AnyPath) -> int | None:
    """Returns the offset of an MP4's last fragment if the file ends within that fragment's header, or else None.

    FFmpeg refuses such a file entirely, so the caller opens only the part before the offset.
    """
    at = 0
    file_size = file_stat(path).size
    with path.open("rb") as file:
        while True:
            box = file.read(16)  # its size, its kind, and perhaps a longer size
            if len(box) < 8 or not box[4:8].isalpha():
                return None
            size = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
            if size < 8 or at + size > file_size:
                return at if box[4:8] == b"moof" else None
            at = file.seek(at + size)


def fresh_decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    """Returns a new decoder with the settings of the stream's own decoder, which must be unused.

    Flushing a used decoder is not enough, because it keeps its tables and buffers.
    """
    original = stream.codec_context
    decoder: Any = av.CodecContext.create(original.codec)
    for name in DECODER_SETTINGS:
        with suppress(ValueError):  # a tag that is not text
            if (value := getattr(original, name, None)) is not None:  # av 18.0 has no field_order
                setattr(decoder, name, value)
    decoder.options = dict(original.options)
    return decoder


def demux(container: Any, stream: av.stream.Stream) -> Iterator[av.Packet]:
    """Yields the stream's packets, and closes PyAV's generator, which leaks memory if it is dropped half-way."""
    # If damage made a stream appear half-way, PyAV may raise IndexError, after our stream's last packet.
    with closing(container.demux(stream)) as packets, suppress(IndexError):
        try:
            yield from packets
        except av.MemoryError:
            if has_memory(2**31):  # FFmpeg never asks for more, so a damaged packet claimed an impossible size
                raise av.InvalidDataError(errno.EINVAL, "a packet has an impossible size") from None
            raise


def video_tracks(container: InputContainer) -> list[av.VideoStream]:
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def preferred_stream(path: AnyPath, container: InputContainer) -> av.stream.Stream:
    moving = video_tracks(container)
    if not moving:
        raise BadFile(path, "no video stream" + (", only cover art" if container.streams.video else ""))
    best = container.streams.best("video")
    return next((stream for stream in moving if best and stream.index == best.index), moving[0])


def _best_stream(path: AnyPath, container: InputContainer) -> av.stream.Stream:
    """Returns FFmpeg's choice of stream, unless that is a few stills beside a video, as in a phone's motion photo."""
    preferred = preferred_stream(path, container)
    tracks = video_tracks(container)
    seconds = (container.duration or 0) / av.time_base  # Matroska gives rates, but no counts
    frames = {track.index: track.frames or float(track.average_rate or 0) * seconds for track in tracks}
    fullest = max(tracks, key=lambda track: frames[track.index])
    are_stills = 0 < frames[preferred.index] <= min(MAX_STILLS, frames[fullest.index] / 5)
    return fullest if are_stills else preferred


def capped(height: int, width: int, short_side: int | None) -> tuple[int, int]:
    """Returns the size after shrinking to `short_side`: 720 x 1280 becomes 256 x 455 at 256. It never enlarges."""
    scale = min(1.0, short_side / min(height, width)) if short_side else 1.0
    return round(height * scale), round(width * scale)


class ToRgb:
    """Converts frames to upright `[height, width, 3]`, whatever their size, which can change mid-stream."""

    def __init__(self, height: int, width: int, quarter_turns: int, mirrored: bool = False) -> None:
        self.height, self.width = (width, height) if quarter_turns % 2 else (height, width)
        self.quarter_turns = quarter_turns
        self.mirrored = mirrored
        # The default converter has threads, and a process forked after its first use hangs.
        self.reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        pixels = self.reformatter.reformat(frame, self.width, self.height, "rgb24", threads=1).to_ndarray()
        pixels = pixels[:, ::-1] if self.mirrored else pixels
        return np.rot90(pixels, self.quarter_turns) if self.quarter_turns else pixels
