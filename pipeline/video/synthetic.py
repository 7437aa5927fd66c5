"""Videos whose class shows only in their motion, and whose every frame shows its own number.

Blue dots at random places drift one way and wrap around. The background's red and green spell the frame
number in base 16, which survives any crop, resize or flip.
"""

from pathlib import Path

import numpy as np

from pipeline.seeding import derive, mix
from pipeline.video.encode import write_video

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
HEIGHT, WIDTH = 64, 80
FPS = 25
DOTS = 14
DOT_SIZE = 7
SPEED = 2
DARKEST, LEVEL = 40, 11  # digit d is drawn as 40 + 11 d


def write_videos(root: Path, videos_per_class: int) -> None:
    """Writes `<direction>/<number>.mp4`, each 32 to 79 frames long."""
    for name, (down, right) in DIRECTIONS.items():
        (root / name).mkdir(parents=True)
        for number in range(videos_per_class):
            length, *places = mix(derive("synthetic", name, number), np.arange(1 + DOTS))
            dots = np.zeros((HEIGHT, WIDTH), bool)
            dots[:DOT_SIZE, :DOT_SIZE] = True
            dots = np.any([np.roll(dots, (place % HEIGHT, place // HEIGHT % WIDTH), (0, 1)) for place in places], 0)
            numbers = range(32 + length % 48)
            frames = (_draw(i, np.roll(dots, (i * SPEED * down, i * SPEED * right), (0, 1))) for i in numbers)
            write_video(root / name / f"{number:03}.mp4", frames, (i / FPS for i in numbers), crf=10)


def _draw(number: int, dots: np.ndarray) -> np.ndarray:
    frame = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    frame[..., :2] = DARKEST + LEVEL * np.array(divmod(number, 16))
    frame[..., 2] = np.where(dots, 230, 30)
    return frame


def frame_number(pixels: np.ndarray) -> int:
    """The number drawn in a synthetic frame, `[3, H, W]`."""
    high, low = np.rint((np.median(np.asarray(pixels)[:2], axis=(1, 2)) - DARKEST) / LEVEL)
    return int(16 * high + low)
