"""Writes small videos whose frames show their own numbers, as those in tests/data/cameras do."""

from fractions import Fraction

import av
import numpy as np

from tests.helpers import AWKWARD

CAMERAS = AWKWARD.with_name("cameras")


def numbered(number, height=64, width=96):
    """Twelve bars in the top half, the lowest bit on the left."""
    pixels = np.full((height, width, 3), 100, np.uint8)
    pixels[: height // 2] = 255 * (number >> (np.arange(width) * 12 // width) & 1)[:, None]
    return pixels


def numbers(frames):
    _, height, width, _ = frames.shape
    bars = frames[:, height // 4, (2 * np.arange(12) + 1) * width // 24].mean(axis=-1) > 127
    return (bars << np.arange(12)).sum(axis=1).tolist()


def write(path, ticks, codec="libx264", *, rate=25, format=None, sound=None, matrix=None, muxer=None, **settings):
    """Frame i shows i, from `ticks[i] / rate` seconds on. `sound` is the codec of a sound that starts at 0."""
    with av.open(str(path), "w", format=format, container_options=muxer) as container:
        settings = {"width": 96, "height": 64, "pix_fmt": "yuv420p", "thread_count": 1, "gop_size": 12} | settings
        stream = container.add_stream(codec, rate, settings.pop("options", {}))
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        if matrix:
            a, b, c, d = (each << 16 for each in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        if sound:
            audio = container.add_stream(sound, 48000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux([*audio.encode(silence), *audio.encode(None)])
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(numbered(number, settings["height"], settings["width"]), "rgb24")
            frame = frame.reformat(format=settings["pix_fmt"], threads=1)
            frame.pts, frame.time_base = tick, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
