"""`data=tagged`: generated videos with tags, a number and a caption, for trying tasks without data of your own.

Dots of one to three colours drift one way and wrap around. The colours are the tags, and the speed is the number.
"""

import csv
from pathlib import Path

import numpy as np

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.base import read_annotations
from pipeline.catalog.sources.folder import Videos
from pipeline.storage.base import AnyPath
from pipeline.video.encode import write_video

COLOURS = {"blue": (50, 70, 255), "green": (30, 220, 50), "red": (240, 40, 40), "white": (240, 240, 240)}
DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
VIDEOS = 160
FPS = 25
BACKGROUND = 20
# Every tile of 24 pixels has a dot of each of the video's colours, so any crop shows them all.
TILE = 24
TILES = (3, 4)
DOT_SIZE = 7


class Tagged(Videos):
    """160 generated videos with a table, for trying other tasks. Its columns are `label` (one to three colours),
    `speed` (1000 to 5000) and `caption`.
    """

    def listing(self, root: AnyPath) -> Listing:
        return read_annotations(self, self.annotations or root / "labels.csv", root)

    def passed_over(self, root: AnyPath) -> list[str]:
        return []

    def generate(self, folder: Path) -> None:
        random = np.random.RandomState(0)  # the one NumPy generator whose stream never changes
        folder.mkdir(parents=True)
        rows = [("path", "label", "speed", "caption")]
        for number in range(VIDEOS):
            tags = sorted(random.choice(list(COLOURS), random.randint(1, 4), replace=False))
            direction = random.choice(list(DIRECTIONS))
            speed = random.randint(1000, 5001)
            picture = _dots(tags, random)
            moments = np.arange(random.randint(32, 48))
            # A speed of 1000 is half a pixel a frame.
            shifts = np.rint(np.outer(moments * speed / 2000, DIRECTIONS[direction])).astype(int)
            frames = (np.roll(picture, shift, (0, 1)) for shift in shifts)
            write_video(folder / f"{number:03}.mp4", frames, moments / FPS, crf=16)
            caption = f"Dots in {' and '.join(tags)} drift {direction}."
            rows.append((f"{number:03}.mp4", ";".join(tags), str(speed), caption))
        with open(folder / "labels.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)


def _dots(tags: list[str], random: np.random.RandomState) -> np.ndarray:
    """Draws the dots. Each lies somewhere in its own quarter of a tile, so that none hides another."""
    picture = np.full((TILES[0] * TILE, TILES[1] * TILE, 3), BACKGROUND, np.uint8)
    quarter = TILE // 2
    for tile in np.ndindex(TILES):
        for tag, place in zip(tags, random.permutation(4)):
            corner = np.array(tile) * TILE + np.array(divmod(place, 2)) * quarter
            top, left = corner + random.randint(0, quarter - DOT_SIZE, 2)
            picture[top : top + DOT_SIZE, left : left + DOT_SIZE] = COLOURS[tag]
    return picture
