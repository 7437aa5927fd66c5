"""Decodes a file's sound, and gives each decoded frame its place on a player's clock, counted in samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median_low
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath
from pipeline.video.container import NO_PROBING, SAFE, demux, open_container, select_stream
from pipeline.video.kinds import FORMATS
from pipeline.video.scan import stream_starts
from pipeline.video.timing import BROADCAST_FORMATS, LONGEST_GAP

OPTIONS = SAFE | {"format_whitelist": f"{FORMATS},wav,w64,aiff,caf,flac,mp3,aac,ac3,eac3,amr"}
SECONDARY_TRACKS = (
    Disposition.comment | Disposition.hearing_impaired | Disposition.visual_impaired
)  # not the main sound
JITTER = 0.01  # seconds; a frame whose timestamp is off by no more than this directly follows the one before
LONGEST_OVERLAP = 0.5  # seconds; a frame that goes further back marks a jump of the clock


@contextmanager
def open_sound(
    path: AnyPath, stream_index: int | None = None, *, probing: bool = True
) -> Iterator[tuple[InputContainer, av.AudioStream | None]]:
    """Yields the container, and its best (or given) stream of sound if it has any."""
    with open_container(path, OPTIONS if probing else OPTIONS | NO_PROBING, "not a video or a sound") as container:
        tracks = [track for track in container.streams.audio if stream_index in (None, track.index)]
        stream = max(tracks, key=lambda track: _preference(container, track), default=None)
        if stream:
            if stream.codec_context is None:
                raise BadFile(path, "no decoder for its sound")
            select_stream(container, stream)
        yield container, stream


def _preference(container: InputContainer, track: av.AudioStream) -> tuple[bool, ...]:
    """Returns the sort key for choosing a track. Having a decoder counts most.

    FFmpeg's choice may have none, as with an iPhone's spatial sound. A player then takes the next best track.
    """
    best = container.streams.best("audio")
    return (
        track.codec_context is not None,
        best is not None and track.index == best.index,
        bool(track.disposition & Disposition.default),
        not track.disposition & SECONDARY_TRACKS,
    )


def origin_of(container: InputContainer) -> float:
    """Returns the timestamp, in seconds, at which a player's clock starts. Sound before 0 only warms its decoder up."""
    first = min((start for start in stream_starts(container).values() if start is not None), default=0.0)
    return first if container.format.name in BROADCAST_FORMATS else max(first, 0.0)


class Stretch(NamedTuple):
    """A part of a broadcast's pictures, between two jumps of its clock."""

    times: tuple[float, float]  # its first and last timestamp
    places: tuple[int, int]  # the byte offsets of those two packets in the file
    origin: float  # the timestamp that would be 0 on a player's clock

    def distance(self, time: float, place: int) -> tuple[bool, float]:
        """Returns whether an audio frame's time is outside this stretch, and how many bytes it is from its video."""
        is_outside = not self.times[0] - LONGEST_GAP < time < self.times[1] + LONGEST_GAP
        return is_outside, abs(float(np.interp(time, self.times, self.places)) - place)


def picture_stretches(path: AnyPath, origin: float) -> list[Stretch]:
    """Splits a broadcast's video at the jumps of its clock. A file without video gives no stretches.

    Each stretch's origin closes the jump as video/timing.py does, so that the sound stays in sync.
    """
    parts: list[list[tuple[float, int]]] = []
    with open_container(path, OPTIONS, "not a video or a sound") as container:
        stream = container.streams.best("video")
        last = None
        for packet in demux(container, stream) if stream else ():
            if packet.pts is None or packet.dts is None or packet.pos is None:
                continue
            tick = float(packet.time_base)
            if last is None or not 0 <= packet.dts * tick - last <= LONGEST_GAP:
                parts.append([])
            last = packet.dts * tick
            parts[-1].append((packet.pts * tick, packet.pos))
    steps = [step for part in parts for step in np.diff(sorted(time for time, _ in part)).tolist()]
    stretches: list[Stretch] = []
    for part in parts:
        (first, begin), (final, end) = min(part), max(part)
        if stretches:
            origin += first - stretches[-1].times[1] - median_low(steps or [0])
        stretches.append(Stretch((first, final), (begin, end), origin))
    return stretches


def decoded(container: Any, stream: av.AudioStream) -> Iterator[tuple[int, av.AudioFrame]]:
    """Yields (byte offset, frame) pairs. A packet that cannot be decoded, as after a seek, leaves a gap."""
    place = 0
    for packet in demux(container, stream):
        place = packet.pos or place
        try:
            if packet.size or packet.dts is None:
                yield from ((place, frame) for frame in packet.decode())
        except (av.InvalidDataError, av.ArgumentError, av.PatchWelcomeError, av.PermissionError, av.UndefinedError):
            continue


@dataclass
class Placer:
    """Gives each audio frame its position in samples, directly after the last frame unless the timestamps jump.

    Matroska rounds times to milliseconds, so placing each frame by its own time would add clicks.
    """

    origin: float
    may_jump_ahead: bool  # whether a long gap is a jump of the clock, as in a broadcast without video
    jumps: dict[str, float]  # the new origin after each jump of the video, by the next audio frame's number
    count: int = 0
    position: int | None = None  # where the next frame goes, if it follows on
    is_seekable: bool = True  # whether timestamps have identified the frames so far, which seeking needs

    def place(self, frame: av.AudioFrame) -> int:
        rate = frame.sample_rate
        if str(self.count) in self.jumps:
            self.origin = self.jumps[str(self.count)]
            self.position = None
            self.is_seekable = False
        self.count += 1
        position = self.position or 0
        if frame.time is None:
            self.is_seekable = False
        elif self.position is None:
            position = round((frame.time - self.origin) * rate)
        else:
            late = frame.time - self.origin - position / rate
            if late < -LONGEST_OVERLAP or (self.may_jump_ahead and late > LONGEST_GAP):
                self.origin += late
                self.is_seekable = False
            elif abs(late) > JITTER:
                position += round(late * rate)
        self.position = position + frame.samples
        return position
