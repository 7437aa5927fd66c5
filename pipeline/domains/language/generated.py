"""`data=questions`."""

import csv
from pathlib import Path

import numpy as np

from pipeline.catalog.sources.folder import Videos
from pipeline.video.encode import write_video

COLOURS = {"blue": (40, 70, 255), "green": (30, 200, 50), "red": (240, 30, 30), "yellow": (250, 230, 30)}
QUESTION = "Which colour does the ball lose?"
VIDEOS = 60
FRAMES, FPS = 20, 5
SIDE = 96


class Questions(Videos):
    """60 generated videos of a ball that changes its colour, each with a question and its answer."""

    def generate(self, folder: Path) -> None:
        random = np.random.RandomState(0)  # the only NumPy generator whose output is the same in every version
        folder.mkdir(parents=True)
        rows = [("file_name", "question", "answer")]
        for number in range(VIDEOS):
            colours = random.choice(list(COLOURS), 2, replace=False)
            start, end = random.uniform(25, SIDE - 25, (2, 2))
            places = np.linspace(start, end, FRAMES)
            frames = np.full((FRAMES, SIDE, SIDE, 3), random.randint(60, 140), np.uint8)
            for at, (frame, place) in enumerate(zip(frames, places)):
                ball = np.hypot(*(np.indices((SIDE, SIDE)) - place[:, None, None])) < 20
                frame[ball] = COLOURS[colours[2 * at // FRAMES]]
            write_video(folder / f"{number:03}.mp4", frames, np.arange(FRAMES) / FPS, reproducible=True)
            rows.append((f"{number:03}.mp4", QUESTION, colours[0]))
        with open(folder / "metadata.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
