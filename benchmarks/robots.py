"""Whole samples of a robot's dataset, against LeRobot's own `LeRobotDataset`. `turns.py` times them side by side.

    python -m benchmarks.robots DATASET --python LEROBOTS_PYTHON [--footage VIDEO]

LeRobot needs an older PyAV, and so an environment of its own. With `--footage`, its writer first records the dataset:
one camera of 640 x 480 in AV1, and 14 joints. Both sides deliver uint8 frames at full size, with the state, the
actions, their masks and the task. A timing begins once the workers have started. Clipline's include its digests, its
checks and its log.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Generator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

from tabulate import tabulate

import pipeline
from benchmarks.turns import Work, compared, cpu_ms, side_by_side, speed
from pipeline.runs.mapping_log import MappingLog

PEER = Path(__file__).with_name("robots_peer.py")
SAMPLES = {
    "1 frame, 100 actions": {"frames": 1, "stride": 1, "actions": 100, "batch_size": 32},
    "2 frames, 16 actions": {"frames": 2, "stride": 1, "actions": 16, "batch_size": 32},
    "16 frames at stride 4": {"frames": 16, "stride": 4, "actions": 16, "batch_size": 4},
}
CACHED = ["cache=shared", "data.short_side=96", "collate=resize", "collate.size=[96,128]"]
WARM_UP = 30  # batches, which draw from every episode, and so fill the cache


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.robots")
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--python", required=True, help="that of an environment with LeRobot")
    parser.add_argument("--footage", help="a video from which to record the dataset first")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    lerobot = [options.python, "-P", str(PEER)]
    if options.footage:
        subprocess.run([*lerobot, "write", options.dataset, options.footage], check=True)

    table = []
    with tempfile.TemporaryDirectory() as home:
        os.environ["CLIPLINE_HOME"] = home
        for name, sample in SAMPLES.items():
            works: dict[str, Work] = {
                "LeRobot": partial(_theirs, [*lerobot, "read", options.dataset], sample, options.workers),
                "Clipline": partial(_ours, options, sample, ["collate=full_size"]),
                "Clipline, warm cache": partial(_ours, options, sample, CACHED),
            }
            timings = side_by_side(works, options.rounds, options.seconds)
            for loader, found in timings.items():
                row = {"sample": name, "loader": loader, "samples/s": speed(found), "CPU ms": cpu_ms(found)}
                table.append(row | compared(found, timings["LeRobot"]))
    print(tabulate(table, "keys", "github", floatfmt=".4g"))


def _ours(options: argparse.Namespace, sample: dict[str, int], overrides: list[str]) -> Generator[int, None, None]:
    keys = {"clip.frames": sample["frames"], "clip.stride": sample["stride"], "fields.action.length": sample["actions"]}
    keys |= {"batch_size": sample["batch_size"], "loader.num_workers": options.workers, "epochs": 1000}
    given = [f"data.root={options.dataset}", "data.val_fraction=0", *(f"{key}={each}" for key, each in keys.items())]
    config = pipeline.compose("experiment=imitation", "loader.timeout=0", *given, *overrides)
    with pipeline.open_batches(config) as batches, MappingLog(Path(os.environ["CLIPLINE_HOME"]), "train", 0) as log:
        for steps in chain([WARM_UP], repeat(options.workers)):
            samples = 0
            for batch in islice(batches, steps):
                log.write(batch.receipt)
                samples += len(batch)
            yield samples


def _theirs(command: list[str], sample: dict[str, int], workers: int) -> Generator[int, None, None]:
    request = json.dumps(sample | {"workers": workers, "warm_up": WARM_UP})
    with subprocess.Popen([*command, request], stdout=subprocess.PIPE) as peer:
        assert peer.stdout
        try:
            yield from map(int, peer.stdout)
        finally:
            peer.terminate()


if __name__ == "__main__":
    main()
