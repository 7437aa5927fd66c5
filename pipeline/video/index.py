"""Learns how many frames a video has, when they are shown, and how to reach each one exactly.

Every file's packets are scanned (scan.py). If its container, codec and timestamps are all reliable, that is enough. Any
other file is decoded from front to back (counting.py).
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import av
import numpy as np

from pipeline.records import FileIndex
from pipeline.storage.base import AnyPath
from pipeline.video.container import MAX_FRAMES, ToRgb, demux, open_video
from pipeline.video.counting import Decoded
from pipeline.video.kinds import CUT_OFF, DAMAGE, FIELDS, MIRROR, VIDEO_TRACK
from pipeline.video.scan import Scan, scan_video
from pipeline.video.timing import timing

USUAL_MATRICES = {1, 2, 5, 6}  # BT.709, unspecified, and BT.601 by its two names
TimestampIndex = tuple[av.VideoFrame, list[Any], dict[str, Any]]  # first frame, timestamps, what decode.py needs


def index_video(path: AnyPath) -> FileIndex:
    scan = scan_video(path, MAX_FRAMES)
    by_timestamp = _index_by_timestamp(path, scan) if scan.timestamps_reliable else None
    fields_look_like_frames = bool(by_timestamp) and scan.has_lone_fields
    if by_timestamp and not fields_look_like_frames:
        first, stamps, access = by_timestamp
        damaged = [number for number, stamp in enumerate(stamps) if stamp in scan.damaged] if scan.damaged else []
        cut_off = scan.cut_off
        if first.colorspace not in USUAL_MATRICES:
            ToRgb(first.height, first.width, 0)(first)  # fails now, rather than at every read
    else:
        decoded = Decoded(path, scan)
        first = decoded.first
        stamps = [stamp for stamp, _ in decoded.identities]
        access = decoded.access()
        damaged = decoded.damaged
        cut_off = scan.cut_off or decoded.cut_off

    turns, mirrored = _orientation(first)
    height, width = (first.width, first.height) if turns % 2 else (first.height, first.width)
    clock = timing(path, scan, stamps)
    details = {"stream": scan.stream, "codec": scan.codec, "height": height, "width": width, "turns": turns, **access}
    unusual = {"mirrored": mirrored, "damaged": _ranges(damaged), "last_frame_seconds": clock.last_frame_seconds}
    unusual["other_tracks"] = scan.tracks - 1
    details |= {key: value for key, value in unusual.items() if value}
    applies = {
        MIRROR: mirrored,
        FIELDS: fields_look_like_frames,
        DAMAGE: bool(damaged),
        CUT_OFF: cut_off,
        VIDEO_TRACK: scan.skipped_stills_track,
    }
    names = [name for name in applies if applies[name]] + clock.corrections
    return FileIndex(len(stamps), details, clock.rate, clock.times, clock.start, names)


def _orientation(frame: av.VideoFrame) -> tuple[int, bool]:
    """Returns the number of quarter turns counterclockwise, and whether the frame is mirrored before it is turned."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix is not None else (1, 0, 0, 0, 1)
    mirrored = a * d < b * c
    return (round(frame.rotation / 90) + 2 * mirrored) % 4, mirrored  # to `rotation`, a mirror is a half turn


def _ranges(numbers: Iterable[int]) -> list[list[int]]:
    """Turns numbers into ranges: 7, 8, 9 and 20 are [7, 10] and [20, 21]."""
    ranges: list[list[int]] = []
    for number in sorted(set(numbers)):
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges


def _index_by_timestamp(path: AnyPath, scan: Scan) -> TimestampIndex | None:
    """Indexes a video by its packets' timestamps, or returns None if they turn out not to identify the frames."""
    if None in scan.pts or None in scan.keyframes or len(set(scan.pts)) < len(scan.pts):
        return None
    pts = sorted(scan.pts)
    if not scan.keyframes or scan.keyframes != sorted(set(scan.keyframes)) or scan.keyframes[0] > pts[0]:
        return None
    # Timestamps in rising order may still hide B-frames, if the file was remuxed from AVI. Decoding the first few
    # frames shows whether they do.
    depth = int((np.arange(len(pts)) - np.argsort(scan.pts, kind="stable").argsort()).max())
    first = pts[: 1 if depth or scan.codec not in ("h264", "hevc") else 8]
    unsent = set(first)
    with open_video(path, scan.stream, probing=False) as (container, stream):
        decoder = stream.codec_context
        packets = (packet for packet in demux(container, stream) if packet.size)
        head: list[av.VideoFrame] = []
        try:
            for packet in packets:
                head += decoder.decode(packet)
                unsent.discard(packet.pts)
                if not unsent:
                    break
            head += decoder.decode(None)
        except av.InvalidDataError:
            return None
        declared_depth = decoder.reorder_depth
    if [frame.pts for frame in head[: len(first)]] != first or (declared_depth and not depth):
        return None
    if scan.codec == "h264" and "444" in head[0].format.name:  # decoding needs the encoder's note in frame 0
        return None
    runs = [(step, len(list(run))) for step, run in groupby(np.diff(pts, prepend=0).tolist())]
    access = {"keyframes": scan.keyframes, "reorder_depth": max(depth, declared_depth), "can_skip": scan.can_skip}
    return head[0], pts, access | {"pts": list(zip(*runs))}
