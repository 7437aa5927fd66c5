"""Many segments of one long video with unevenly spaced frames. Ten times both may cost 13 times as much.

Result: 2.6 and 25 MB for 100 and 1,000 segments.
"""

import time
import tracemalloc
from argparse import Namespace
from itertools import repeat
from pathlib import Path

import numpy as np

from benchmarks.datasets import Table
from pipeline.catalog.sources.folder import Videos
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule
from pipeline.video.encode import write_video

SEGMENTS, FRAMES_EACH, BATCH_SIZE = 100, 50, 8


def run(options: Namespace) -> Table:
    table: Table = []
    for count in (SEGMENTS, 10 * SEGMENTS):
        source = _recording(options.scratch / f"segments{count}", count)
        source.load(["all"])  # indexes the file
        began = time.perf_counter()
        _use(source)
        seconds = time.perf_counter() - began
        tracemalloc.start()
        _use(source)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        table.append({"segments": count, "frames": count * FRAMES_EACH, "seconds": seconds, "peak MB": peak / 1e6})
    for row in table:
        row["time ratio"], row["memory ratio"] = (row[key] / table[0][key] for key in ("seconds", "peak MB"))
    return table


def _recording(root: Path, count: int) -> Videos:
    root.mkdir()
    times = np.cumsum(np.random.RandomState(0).uniform(0.02, 0.06, count * FRAMES_EACH + 1))
    times -= times[0]
    write_video(root / "long.mp4", repeat(np.zeros((16, 16, 3), np.uint8)), times.tolist())
    bounds = times[::FRAMES_EACH]
    rows = [f"long.mp4,{number % 4},{bounds[number]:.4f},{bounds[number + 1]:.4f}\n" for number in range(count)]
    (root / "labels.csv").write_text("".join(["path,label,start,end\n", *rows]))
    return Videos(root=root, annotations=root / "labels.csv", val_fraction=0)


def _use(source: Videos) -> None:
    """Opens the dataset, plans a pass by time, and looks up each clip's index as a worker does."""
    catalog = source.load(["all"])["all"]
    schedule = Schedule(catalog, PerVideo(), Dense(frames=8, fps=10), batch_size=BATCH_SIZE)
    for step in range(schedule.steps_per_pass):
        for item in schedule[step].items:
            catalog.layout(item)
