"""Episodes to try a policy on, in LeRobot's version 2.1. A white hand moves to a red goal that only the cameras see."""

import json
from pathlib import Path

import numpy as np

from pipeline.video.encode import write_video

EPISODES, FPS = 80, 20
SIZES = {"observation.images.top": (48, 64), "observation.images.side": (32, 48)}
SPEED = 0.04  # the fraction of the picture's side that the hand moves per frame
TASK = "Move to the red square."


def write_episodes(root: Path) -> None:
    import pyarrow.parquet  # which takes a while

    random = np.random.RandomState(0)  # the only NumPy generator whose output is the same in every version
    for folder in ("meta", "data", *(f"videos/{name}" for name in SIZES)):
        (root / folder).mkdir(parents=True)
    episodes = []
    for number in range(EPISODES):
        start, goal = random.uniform(0.1, 0.9, (2, 2))
        length = random.randint(24, 32)
        shares = np.minimum(np.arange(length + 1) * SPEED / np.linalg.norm(goal - start), 1)
        path = (start + shares[:, None] * (goal - start)).astype(np.float32)
        columns = {"observation.state": list(path[:-1]), "action": list(path[1:])}
        columns |= {"episode_index": [number] * length, "task_index": [0] * length}
        pyarrow.parquet.write_table(pyarrow.table(columns), root / f"data/episode_{number:06}.parquet")
        for name, size in SIZES.items():
            frames = (_draw(size, hand, goal) for hand in path[:-1])
            write_video(
                root / f"videos/{name}/episode_{number:06}.mp4", frames, np.arange(length) / FPS, reproducible=True
            )
        episodes.append({"episode_index": number, "tasks": [TASK], "length": length})

    features = {name: {"dtype": "video", "shape": [*size, 3]} for name, size in SIZES.items()}
    features |= {name: {"dtype": "float32", "shape": [2]} for name in ("observation.state", "action")}
    paths = {"data_path": "data/episode_{episode_index:06d}.parquet"}
    paths["video_path"] = "videos/{video_key}/episode_{episode_index:06d}.mp4"
    info = {"codebase_version": "v2.1", "fps": FPS, "total_episodes": EPISODES, "features": features, **paths}
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    (root / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": TASK}))


def _draw(size: tuple[int, int], hand: np.ndarray, goal: np.ndarray) -> np.ndarray:
    frame = np.full((*size, 3), 30, np.uint8)
    for place, colour, reach in [(goal, (230, 30, 30), 3), (hand, (240, 240, 240), 2)]:
        row, column = np.rint(place[::-1] * size).astype(int)
        frame[row - reach : row + reach, column - reach : column + reach] = colour
    return frame
