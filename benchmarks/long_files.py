"""Indexing files that must be decoded whole. Ten times the length may cost at most 13 times as much.

Result: 1.5 and 15 s for an AVI of 12 and of 120 minutes. An HMDB51 or UCF101 file takes 20 to 100 ms.
"""

import statistics
import time
from argparse import Namespace
from pathlib import Path

import av
import numpy as np

from benchmarks.datasets import Table
from pipeline.video import VideoReader

RATE, MINUTES = 25, (1.2, 12, 120)
CODECS = {".avi": "mpeg4", ".mov": "mpeg4"}


def run(options: Namespace) -> Table:
    table: Table = []
    for suffix, codec in CODECS.items():
        shorter = None
        for minutes in MINUTES:
            _write(path := options.scratch / f"long{suffix}", codec, round(minutes * 60 * RATE))
            seconds = statistics.median(_index_seconds(path) for _ in range(options.rounds))
            growth = seconds / shorter if shorter else None
            table.append({"file": suffix, "minutes": minutes, "CPU seconds": seconds, "times the row above": growth})
            shorter = seconds
    return table


def _write(path: Path, codec: str, frames: int) -> None:
    """The frames are tiny, so that decoding them does not hide a cost that grows faster."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, RATE, {"threads": "1", "g": "12"}, width=64, height=48)
        assert isinstance(stream, av.VideoStream)
        for number in range(frames):
            planes = np.full((72, 64), number % 200, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode(None))


def _index_seconds(path: Path) -> float:
    began = time.process_time()
    VideoReader().index(path)
    return time.process_time() - began
