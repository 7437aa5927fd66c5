"""Indexes a file's sound, so that a later read can seek to any second and know its exact position in samples."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import av

from pipeline.audio.decode import Placer, Stretch, decoded, open_sound
from pipeline.common.clock import TOLERANCE
from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath
from pipeline.video.scan import RELIABLE_TIMESTAMP_FORMATS

MARGIN = 0.02  # seconds of extra sound on each side of a second; the resampler's filter needs up to half
WARM_UP = 0.2  # seconds that a decoder gets after a seek. AAC needs one frame, and Opus 0.08 s.
SEEKS = (0.3, 2, 20)  # how many seconds early to seek, in turn, because MPEG-PS and TS land late
MAX_SECONDS = 1_000_000
PlacedFrames = Iterable[tuple[int, av.AudioFrame]]


def _placer(details: dict[str, Any]) -> Placer:
    return Placer(details["origin"], details["may_jump_ahead"], dict(details["jumps"]))


def survey(
    path: AnyPath, frames: Iterable[tuple[int, av.AudioFrame]], details: dict[str, Any], stretches: list[Stretch]
) -> dict[str, Any]:
    """Finds the spans of sound, and for each second an anchor: the time and position of a frame just before it."""
    placer = _placer(details)
    result: dict[str, Any] = {}
    spans: list[list[int]] = []
    anchors: list[tuple[float, int] | None] = []
    latest = None
    followed = placer.origin
    for place, frame in frames:
        if len(stretches) > 1 and frame.time is not None:
            _, origin = min((stretch.distance(frame.time, place), stretch.origin) for stretch in stretches)
            if origin != followed:
                placer.jumps[str(placer.count)] = followed = origin
        rate = result.setdefault("rate", frame.sample_rate)
        result.setdefault("channels", frame.layout.name)
        if frame.sample_rate != rate:
            raise BadFile(path, f"its sound changes from {rate} to {frame.sample_rate} samples a second")
        position = placer.place(frame)
        if position > MAX_SECONDS * rate:
            raise BadFile(path, f"its sound runs past the limit of {MAX_SECONDS:,} seconds")
        while (len(anchors) - MARGIN) * rate - 1 < position:
            anchors.append(latest)
        latest = (frame.time or 0.0, position)
        if spans and position <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], position + frame.samples)
        else:
            spans.append([position, position + frame.samples])
    result["anchors"] = [*anchors, latest] if placer.is_seekable else []
    return result | {"spans": [[start / rate, stop / rate] for start, stop in spans], "jumps": placer.jumps}


def frames_for(path: AnyPath, details: dict[str, Any], second: int) -> Iterator[tuple[int, av.AudioFrame]]:
    """Yields frames with their positions in samples, beginning before this second.

    It seeks if that works, and otherwise decodes from the start.
    """
    anchors = details["anchors"]
    anchor = anchors[min(second, len(anchors) - 1)] if anchors else None
    probing = details["format"] not in RELIABLE_TIMESTAMP_FORMATS
    for early in SEEKS:
        if not anchor or anchor[1] / details["rate"] - early <= details["spans"][0][0]:
            break
        with open_sound(path, details["stream"], probing=probing) as (container, stream):
            if stream and (frames := _from_anchor(container, stream, details, anchor, early)):
                yield from frames
                return
    with open_sound(path, details["stream"], probing=probing) as (container, stream):
        if not stream:
            raise BadFile(path, "its sound is missing")
        placer = _placer(details)
        yield from ((placer.place(frame), frame) for _, frame in decoded(container, stream))


def _from_anchor(
    container: Any, stream: av.AudioStream, details: dict[str, Any], anchor: tuple[float, int], early: float
) -> PlacedFrames | None:
    """Seeks to `early` seconds before an anchor, and returns the frames from the anchor on, with their positions.

    Returns None if the seek fails, or lands too late to warm the decoder up.
    """
    time, position = anchor
    rate = details["rate"]
    try:
        container.seek(int((time - early) / (stream.time_base or 1)), stream=stream)
    except (av.PermissionError, av.ArgumentError, av.EOFError):  # which is how FFmpeg says that it cannot
        return None
    frames = (frame for _, frame in decoded(container, stream))
    is_warm = False
    for frame in frames:
        if frame.time is None:
            continue
        is_warm |= frame.time <= time - WARM_UP
        # The frame that holds the anchor's time. Only in raw sound can it begin elsewhere, and there times are exact.
        if frame.time + frame.samples / rate > time + 2 * TOLERANCE:
            placer = _placer(details)
            placer.position = position + round((frame.time - time) * rate)
            is_found = is_warm and frame.time < time + 2 * TOLERANCE
            return ((placer.place(later), later) for later in chain([frame], frames)) if is_found else None
    return None
