"""Decodes a file's sound, and gives each decoded frame its place on a player's clock, counted in samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import av
from av.container import InputContainer

from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath
from pipeline.video.container import NO_PROBING, SAFE, demux, open_container, read_only
from pipeline.video.kinds import FORMATS
from pipeline.video.scan import stream_starts
from pipeline.video.timing import BROADCAST_FORMATS, LONGEST_GAP

OPTIONS = SAFE | {"format_whitelist": f"{FORMATS},wav,w64,aiff,caf,flac,mp3,aac,ac3,eac3,amr"}
JITTER = 0.01  # seconds; a frame that is no further off simply follows the one before
LONGEST_OVERLAP = 0.5  # seconds; a frame that goes further back marks a jump of the clock


@contextmanager
def open_sound(
    path: AnyPath, stream_index: int | None = None, *, probing: bool = True
) -> Iterator[tuple[InputContainer, av.AudioStream | None]]:
    """Yields the container, and its best (or given) stream of sound if it has any."""
    with open_container(path, OPTIONS if probing else OPTIONS | NO_PROBING, "not a video or a sound") as container:
        tracks = [each for each in container.streams.audio if stream_index in (None, each.index)]
        best = container.streams.best("audio")
        stream = next((each for each in tracks if best and each.index == best.index), tracks[0] if tracks else None)
        if stream:
            if stream.codec_context is None:
                raise BadFile(path, "no decoder for its sound")
            read_only(container, stream)
        yield container, stream


def origin_of(container: InputContainer) -> float:
    """The timestamp, in seconds, at which a player's clock starts. Sound before 0 only warms its decoder up."""
    first = min((start for start in stream_starts(container).values() if start is not None), default=0.0)
    return first if container.format.name in BROADCAST_FORMATS else max(first, 0.0)


def decoded(container: Any, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """A packet that cannot be decoded leaves a gap. After a seek, the first is often only half of one."""
    for packet in demux(container, stream):
        try:
            if packet.size or packet.dts is None:
                yield from packet.decode()
        except (av.InvalidDataError, av.ArgumentError, av.PatchWelcomeError, av.PermissionError, av.UndefinedError):
            continue


@dataclass
class Placer:
    """Matroska rounds times to milliseconds, so placing each frame by its own time would add clicks."""

    origin: float
    may_jump_ahead: bool  # whether a long gap is a jump of the clock, as it is for the pictures
    position: int | None = None  # where the next frame goes, if it follows on
    is_orderly: bool = True  # whether timestamps have named the frames so far, as a seek needs

    def place(self, frame: av.AudioFrame) -> int:
        rate = frame.sample_rate
        position = self.position or 0
        if frame.time is None:
            self.is_orderly = False
        elif self.position is None:
            position = round((frame.time - self.origin) * rate)
        else:
            late = frame.time - self.origin - position / rate
            if late < -LONGEST_OVERLAP or (self.may_jump_ahead and late > LONGEST_GAP):
                self.origin += late
                self.is_orderly = False
            elif abs(late) > JITTER:
                position += round(late * rate)
        self.position = position + frame.samples
        return position
