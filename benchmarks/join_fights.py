"""Joins the fight clips into ten recordings, with tables of intervals. docs/figures.md has the mean results.

    python -m benchmarks.join_fights FIGHTS DESTINATION

FIGHTS has a labels.csv of path, label and group. All clips of a group go into one recording. Eight recordings go to
footage/, with footage.csv, and two to new/, with new.csv. Of the eight, six train and two validate. Each is about a
minute long. These commands give the figures below, with the default settings on a CPU:

    python -m benchmarks.join_fights fights joined --fold 0
    clipline train experiment=timeline data.root=joined/footage data.annotations=joined/footage.csv hydra.run.dir=run
    clipline evaluate run data.root=joined/new data.annotations=joined/new.csv

    On the new footage of fold               0      1      2      3      4      Mean
    Frame F1                                 0.56   0.78   0.63   0.69   0.74   0.68
    Frame F1 of saying "fight" throughout    0.41   0.77   0.65   0.75   0.78   0.67
    Recall of fights                         0.80   0.77   0.59   0.63   0.76   0.71
    Recall of the background                 0.63   0.63   0.75   0.71   0.51   0.65
    Segment F1 at 10%                        0.60   0.55   0.51   0.72   0.59   0.59
    Segment F1 at 25%                        0.60   0.50   0.37   0.56   0.45   0.50
    Segment F1 at 50%                        0.37   0.27   0.19   0.46   0.41   0.34

The model gets 68% of the frames right, where fights fill 52%. Every new scene is unknown to it. Each boundary is also a
cut between two clips, which real footage does not have.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.common.clock import end_time
from pipeline.seeding import derive
from pipeline.video import Video
from pipeline.video.encode import write_video

RECORDINGS, FOLDS, RATE, SIZE = 10, 5, 25, (192, 128)
Row = dict[str, str]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.join_fights")
    parser.add_argument("fights", type=Path)
    parser.add_argument("destination", type=Path)
    parser.add_argument("--fold", type=int, choices=range(FOLDS), default=0, help="which two recordings are new")
    options = parser.parse_args()
    if not (options.fights / "labels.csv").is_file() or options.destination.exists():
        parser.error("the first folder must hold labels.csv, and the second must not exist yet")
    with open(options.fights / "labels.csv", encoding="utf-8", newline="") as file:
        recordings = _share_out(list(csv.DictReader(file)))
    tables = defaultdict(list)
    for number, clips in enumerate(recordings):
        side, name = "new" if number % FOLDS == options.fold else "footage", f"{number:02}.mp4"
        (options.destination / side).mkdir(parents=True, exist_ok=True)
        tables[side] += [(name, *row) for row in _join(options.fights, clips, options.destination / side / name)]
    for side, rows in tables.items():
        with open(options.destination / f"{side}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("path", "start", "end", "label"), *rows])


def _share_out(rows: list[Row]) -> list[list[Row]]:
    """The largest group goes first, each to the recording that is shortest so far. Then the clips are shuffled."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    recordings: list[list[Row]] = [[] for _ in range(RECORDINGS)]
    for clips in sorted(groups.values(), key=len, reverse=True):
        min(recordings, key=len).extend(clips)
    return [sorted(clips, key=lambda row: derive(row["path"])) for clips in recordings]


def _join(folder: Path, clips: list[Row], path: Path) -> list[tuple[float, float, str]]:
    """All get one rate and one size, so that neither gives a class away."""
    frames: list[np.ndarray] = []
    intervals = []
    for row in clips:
        video, start = Video(folder / row["path"]), len(frames) / RATE
        moments = np.arange(video.times[0], end_time(video.index) - 1e-3, 1 / RATE)
        shown = video.read(video.times.searchsorted(moments + 1e-3) - 1)
        frames += [np.asarray(Image.fromarray(frame).resize(SIZE)) for frame in shown]
        if row["label"] == "fight":
            intervals.append((start, len(frames) / RATE, "fight"))
    write_video(path, frames, np.arange(len(frames)) / RATE)
    return intervals


if __name__ == "__main__":
    main()
