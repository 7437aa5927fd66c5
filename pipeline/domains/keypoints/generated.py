"""Pictures of a creature from above, with DeepLabCut's table. Only its shape tells its left ear from its right."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

PICTURES = 150
SIZE = (160, 120)
# Where each part is when the creature faces right, and its radius.
PARTS = {"nose": ((24, 0), 3), "left_ear": ((10, -11), 5), "right_ear": ((10, 11), 5), "tail": ((-28, 0), 2)}


def write_creatures(folder: Path) -> None:
    random = np.random.RandomState(0)  # the only NumPy generator whose output is the same in every version
    (folder / "labeled-data").mkdir(parents=True)
    rows: list[list[object]] = [
        ["scorer", *["generated"] * 2 * len(PARTS)],
        ["bodyparts", *(name for name in PARTS for _ in "xy")],
        ["coords", *["x", "y"] * len(PARTS)],
    ]
    for number in range(PICTURES):
        picture = Image.fromarray(random.randint(90, 130, (*SIZE[::-1], 3)).astype(np.uint8))
        angle = random.uniform(0, 2 * np.pi)
        turn = random.uniform(0.9, 1.2) * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        middle = random.uniform(36, np.array(SIZE) - 36)
        points = np.array([place for place, _ in PARTS.values()]) @ turn + middle
        draw = ImageDraw.Draw(picture)
        draw.line([*points[0], *points[3]], (230, 225, 215), 3)
        draw.line([*(middle + turn[0] * 14), *(middle - turn[0] * 12)], (230, 225, 215), 15)
        for point, (_, radius), colour in zip(points, PARTS.values(), ["black", "pink", "pink", "white"]):
            draw.ellipse([*(point - radius), *(point + radius - 1)], colour)
        name = f"labeled-data/img{number:03}.png"
        picture.save(folder / name)
        rows.append([name, *points.ravel().round(2)])
    with open(folder / "CollectedData.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
