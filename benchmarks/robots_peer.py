"""LeRobot's side of `benchmarks/robots.py`. It runs in LeRobot's own environment, so it imports nothing of Clipline's.

python -P robots_peer.py write DATASET VIDEO   records a dataset from this footage, with LeRobot's own writer
python -P robots_peer.py read DATASET JSON     reads samples without end, and prints how many as it goes
"""

import json
import sys
from collections.abc import Iterator
from itertools import chain, count, islice, repeat

import av
import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

CAMERA, FPS, JOINTS = "observation.images.top", 30, 14
EPISODES, EPISODE_FRAMES = 20, 400


def write(root: str, footage: str) -> None:
    numbers = {"dtype": "float32", "shape": (JOINTS,), "names": None}
    camera = {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    features = {CAMERA: camera, "observation.state": numbers, "action": numbers}
    dataset = LeRobotDataset.create("local/benchmark", FPS, features, root=root, image_writer_threads=2)
    pictures, random = _pictures(footage), np.random.RandomState(0)
    for _ in range(EPISODES):
        for picture in islice(pictures, EPISODE_FRAMES):
            state, action = random.rand(2, JOINTS).astype(np.float32)
            dataset.add_frame({CAMERA: picture, "observation.state": state, "action": action, "task": "Pick it up."})
        dataset.save_episode()
    dataset.finalize()


def _pictures(footage: str) -> Iterator[np.ndarray]:
    for _ in count():
        with av.open(footage) as container:
            yield from (frame.to_ndarray(width=640, height=480, format="rgb24") for frame in container.decode(video=0))


def read(root: str, *, frames: int, stride: int, actions: int, batch_size: int, workers: int, warm_up: int) -> None:
    history = [-back * stride / FPS for back in reversed(range(frames))]
    deltas = {"action": [ahead / FPS for ahead in range(actions)]}
    deltas |= {CAMERA: history, "observation.state": history} if frames > 1 else {}
    dataset = LeRobotDataset("local/benchmark", root=root, delta_timestamps=deltas, return_uint8=True)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=100 * len(dataset))
    batches = iter(torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers))
    for steps in chain([warm_up], repeat(workers)):
        print(sum(len(batch["action"]) for batch in islice(batches, steps)), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(*sys.argv[2:])
    else:
        read(sys.argv[2], **json.loads(sys.argv[3]))
