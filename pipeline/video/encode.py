"""Writes H.264 that is quick to read at random."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

TICKS_PER_SECOND = 90_000
# A keyframe every 16 frames, and three B-frames between reference frames. Nothing refers to those B-frames, so a reader
# can skip them.
FAST_ACCESS = "keyint=16:min-keyint=16:scenecut=0:bframes=3:b-adapt=0:b-pyramid=none:weightp=0"
# x264's AVX-512 code for its macroblock tree reads uninitialised memory, so its output depends on what the process did
# before. This option makes it use plain C instead.
REPRODUCIBLE = "cpu-independent=1"


def write_video(
    path: Path,
    frames: Iterable[np.ndarray | av.VideoFrame],
    times: Iterable[float],
    *,
    size: tuple[int, int] | None = None,
    quarter_turns: int = 0,
    mirrored: bool = False,
    end: float | None = None,
    crf: float = 20,
    reproducible: bool = False,
) -> None:
    """Writes decoded or RGB frames, shown at `times` (seconds), as MP4, whatever the name's suffix.

    `size` is an even height and width, after the turns. By default it is the first frame's. `mirrored` swaps left and
    right before the turns. `end` is when the last frame leaves the screen. With `reproducible`, the same frames always
    give the same file. It is off by default, because it would change the generated datasets on every CPU, and stored
    runs depend on those.
    """
    parameters = f"{FAST_ACCESS}:{REPRODUCIBLE}" if reproducible else FAST_ACCESS
    reformatter = VideoReformatter()
    last = -1
    silence = None
    with av.open(f"file:{path.absolute()}", "w", format="mp4") as container:
        options = {"crf": str(crf), "preset": "veryfast", "tune": "fastdecode", "x264-params": parameters}
        stream = container.add_stream("libx264", rate=30, options=options)
        encoder = stream.codec_context
        encoder.thread_count = 1
        stream.time_base = encoder.time_base = Fraction(1, TICKS_PER_SECOND)
        for given, time in zip(frames, times):
            if isinstance(given, np.ndarray):
                given = av.VideoFrame.from_ndarray(np.ascontiguousarray(given), format="rgb24")
            # YUV keeps its matrix and range, because converting them blurs the colours. RGB gets BT.601, limited.
            is_rgb = given.format.is_rgb or given.format.has_palette
            colours: dict[str, Any] = {"dst_colorspace": "ITU601", "dst_color_range": "MPEG"} if is_rgb else {}
            if last < 0:
                encoder.colorspace, encoder.color_range = (6, 1) if is_rgb else (given.colorspace, given.color_range)
                encoder.height, encoder.width = size or (given.height, given.width)
                # A player's clock starts with the earliest stream, so a video that starts late needs a sound track from
                # 0.
                if time > 0:
                    silence = container.add_stream("aac", rate=48_000, layout="mono")
            width, height = (encoder.height, encoder.width) if quarter_turns % 2 else (encoder.width, encoder.height)
            colours.setdefault("dst_color_range", encoder.color_range)
            frame = reformatter.reformat(given, width, height, "yuv420p", threads=1, **colours)
            frame = _turned(frame, quarter_turns, mirrored) if quarter_turns or mirrored else frame
            frame.pts = last = max(round(time * TICKS_PER_SECOND), last + 1)
            frame.time_base = encoder.time_base
            frame.pict_type = PictureType.NONE  # or the encoder would keep the source's frame type
            container.mux(stream.encode(frame))
        packets = stream.encode(None)
        if end is not None and packets:  # MP4 keeps only the duration of the packet that is stored last
            packets[-1].duration = max(round(end * TICKS_PER_SECOND) - (packets[-1].pts or 0), 1)
        container.mux(packets)
        if silence:
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
            sound.sample_rate = 48_000
            sound.pts = 0
            container.mux([*silence.encode(sound), *silence.encode(None)])


def _turned(frame: av.VideoFrame, quarter_turns: int, mirrored: bool) -> av.VideoFrame:
    """Rotates and mirrors each YUV plane. Converting to RGB for this would blur the colours."""
    planes = []
    for plane in frame.planes:
        rows = np.frombuffer(bytes(plane), np.uint8).reshape(-1, plane.line_size)
        pixels = rows[: plane.height, : plane.width]
        planes.append(np.rot90(pixels[:, ::-1] if mirrored else pixels, quarter_turns))
    return av.VideoFrame.from_ndarray(np.concatenate(planes, axis=None).reshape(-1, planes[0].shape[1]), "yuv420p")
