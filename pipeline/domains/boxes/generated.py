"""Generates videos of three shapes that act independently, with AVA's table. No single frame shows the action."""

import csv
from pathlib import Path

import numpy as np

from pipeline.video.encode import write_video

ACTIONS = ("sways", "bobs", "blinks", "rests")
VIDEOS, SECONDS, FPS = 30, 4, 12
SIDE, CELL = 96, 48  # each shape has a quarter of the picture


def write_shapes(folder: Path) -> None:
    random = np.random.RandomState(0)  # the only NumPy generator whose output is the same in every version
    folder.mkdir(parents=True)
    down, across = np.indices((SIDE, SIDE)) + 0.5
    rows = []
    for number in range(VIDEOS):
        frames = np.full((SECONDS * FPS, SIDE, SIDE, 3), 30, np.uint8)
        for person, cell in enumerate(random.permutation(4)[:3]):
            home = CELL * (np.array(divmod(cell, 2)) + 0.5) + random.uniform(-5, 5, 2)
            colour, radius, is_round = random.randint(120, 256, 3), random.uniform(7, 10), random.rand() < 0.5
            for second in range(SECONDS):
                moves, blinks = random.randint(3), random.rand() < 0.4  # it sways, bobs or rests, and may blink too
                for at in range(FPS):
                    swing = 6 * np.sin(2 * np.pi * at / (FPS / 2))
                    x, y = home + swing * np.array([moves == 0, moves == 1])
                    distance = (
                        np.hypot(across - x, down - y) if is_round else np.maximum(abs(across - x), abs(down - y))
                    )
                    frames[second * FPS + at][distance < radius] = colour // (2 if blinks and at % 2 else 1)
                box = (np.concatenate([home - radius, home + radius]) / SIDE).round(3)
                actions = [(1, 2, 4)[moves], *[3] * int(blinks)]
                rows += [(f"{number:03}", second + 0.5, *box, action, person) for action in actions]
        write_video(folder / f"{number:03}.mp4", frames, np.arange(len(frames)) / FPS, reproducible=True)
    with open(folder / "boxes.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    (folder / "action_list.txt").write_text("\n".join(ACTIONS), "utf-8")
