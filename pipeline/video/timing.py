"""Converts a video's timestamps to the times at which a player shows its frames."""

from typing import Any, NamedTuple

import numpy as np

from pipeline.common.clock import TOLERANCE
from pipeline.storage.base import AnyPath
from pipeline.video.container import open_video
from pipeline.video.kinds import CLOCK_JUMP, LATE_START, RAW_RATE
from pipeline.video.scan import RELIABLE_TIMESTAMP_FORMATS, Scan, stream_starts

BROADCAST_FORMATS = {"mpegts", "mpeg"}  # their clocks start anywhere, and may jump
LONGEST_GAP = 10  # seconds; in those formats a longer gap is a jump of the clock, as it is to FFmpeg's own tools
LONG_LAST_FRAME = 0.5  # seconds; muxers make up shorter durations


class Timing(NamedTuple):
    rate: float  # the mean frame rate
    times: list[float] | None  # seconds from the first frame; only if `rate` is over 5% of a frame off for some frame
    start: float
    last_frame_seconds: float | None  # only if the last frame stays on screen unusually long
    corrections: list[str]


def timing(path: AnyPath, scan: Scan, stamps: list[Any]) -> Timing:
    """Returns when the frames are shown. `stamps` has each frame's timestamp, or None, in the order of the frames."""
    start = _start(path, scan, stamps[0])
    corrections = [LATE_START] if start else []
    if None in stamps or max(stamps) == min(stamps):
        rate = scan.raw_rate or scan.rate
        return Timing(rate, None, start, None, corrections + ([] if rate == scan.rate else [RAW_RATE]))

    # If the decoding clock never goes back, timestamps that do are just attached to the wrong frames, as with B-frames
    # in AVI. Sorting them puts that right.
    steps = np.diff(stamps if scan.goes_back else np.sort(stamps))
    forward = np.sort(steps[steps > 0])
    usual = int(forward[(len(forward) - 1) // 2]) if len(forward) else 1
    jumps = steps < 0
    if scan.format in BROADCAST_FORMATS:
        jumps |= steps > max(LONGEST_GAP / scan.time_base, 2 * usual)
    if jumps.any():
        steps[jumps] = usual
        corrections.append(CLOCK_JUMP)
    times = np.concatenate([[0], steps.cumsum()]) * scan.time_base
    rate = float((len(times) - 1) / times[-1])

    if scan.raw_rate and not np.allclose(steps * scan.time_base, 1 / scan.raw_rate, rtol=0.01):  # FFmpeg's guesses
        return Timing(scan.raw_rate, None, start, None, [RAW_RATE])

    last = scan.end - max(stamps) * scan.time_base
    is_held = last > max(LONG_LAST_FRAME, 2 * usual * scan.time_base) and not (jumps.any() or scan.cut_off)
    if not is_held and np.abs(times * rate - np.arange(len(times))).max() < 0.05:
        return Timing(rate, None, start, None, corrections)
    return Timing(rate, times.round(6).tolist(), start, last if is_held else None, corrections)


def _start(path: AnyPath, scan: Scan, first_stamp: int | None) -> float:
    """Returns the time at which the first frame is shown. A player's clock starts with the earliest stream."""
    # AVI has no presentation times, and those that FFmpeg makes up include the decoder's delay.
    if scan.format == "avi":
        first_stamp = scan.first_dts
    if first_stamp is None:
        return 0.0
    first = first_stamp * scan.time_base
    starts = scan.starts
    if scan.format in BROADCAST_FORMATS:  # this stream counts too: it may begin with frames that cannot be decoded
        origin = min((start for start in starts.values() if start is not None), default=first)
    elif first <= 0 or len(starts) == 1:
        return 0.0
    else:
        if scan.format in RELIABLE_TIMESTAMP_FORMATS and None in starts.values():  # it was scanned without probing
            with open_video(path) as (container, _):
                starts = stream_starts(container)
        others = [start for stream, start in starts.items() if stream != scan.stream and start is not None]
        origin = max(min(others, default=first), 0)  # sound before 0 only warms its decoder up
    return round(first - origin, 6) if first - origin > TOLERANCE else 0.0
