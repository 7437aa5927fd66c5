"""`data=recordings`: long videos with a table of intervals. With no `data.root`, small ones are generated.

In those, dots stand still, and now and then drift left, right or up.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.base import read_annotations
from pipeline.catalog.sources.folder import Videos
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath
from pipeline.video.encode import write_video

DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0)}
HEIGHT, WIDTH = 48, 64
DOTS = 10
DOT_SIZE = 7  # pixels
SPEED = 20  # pixels a second
TABLE = "intervals.csv"
Event = tuple[float, float, str]  # start, end, class


class Recordings(Videos):
    """Long videos with a table of intervals, for a timeline. Without `root`, ten short ones are generated."""

    def listing(self, root: AnyPath) -> Listing:
        if self.root and not self.annotations:
            raise UserError("Add data.annotations=FILE: a table with the columns path, start, end and label.")
        return read_annotations(self, self.annotations or Path(str(root), TABLE), root)

    def passed_over(self, root: AnyPath) -> list[str]:
        return []

    def generate(self, folder: Path) -> None:
        write_recordings(folder)


def write_recordings(folder: Path, count: int = 10, seconds: float = 30, *, variable_rate: bool = False) -> None:
    """Writes recordings at 25 fps. With `variable_rate`, the rate is drawn from 12, 25 and 50 every two seconds."""
    random = np.random.RandomState(0)  # the only NumPy generator whose output is the same in every version
    folder.mkdir(parents=True)
    rows: list[tuple] = [("path", "start", "end", "label")]
    for number in range(count):
        rates = random.choice([12, 25, 50] if variable_rate else [25], int(seconds / 2))
        times = np.concatenate([2 * part + np.arange(2 * rate) / rate for part, rate in enumerate(rates)])
        events: list[Event] = []
        start = random.uniform(1.5, 3)
        while (end := start + random.uniform(1.5, 3.5)) < seconds - 1.5:
            events.append((round(start, 2), round(end, 2), list(DIRECTIONS)[(number + len(events)) % 3]))
            start = end + random.uniform(1.5, 4)
        _write(folder / f"{number:02}.mp4", times, events, random)
        rows += [(f"{number:02}.mp4", *event) for event in events]
    with open(folder / TABLE, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _write(path: Path, times: np.ndarray, events: Sequence[Event], random: np.random.RandomState) -> None:
    picture = np.full((HEIGHT, WIDTH, 3), random.randint(20, 60), np.uint8)
    for top, left in random.randint(0, [HEIGHT - DOT_SIZE, WIDTH - DOT_SIZE], (DOTS, 2)):
        picture[top : top + DOT_SIZE, left : left + DOT_SIZE] = random.randint(150, 256, 3)
    shifts = np.zeros((len(times), 2))
    for start, end, label in events:
        shifts += np.outer(SPEED * (times.clip(start, end) - start), DIRECTIONS[label])
    write_video(path, (np.roll(picture, shift, (0, 1)) for shift in np.rint(shifts).astype(int)), times, crf=16)
