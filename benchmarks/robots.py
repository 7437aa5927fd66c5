"""Whole samples of a robot's dataset, against LeRobot's own `LeRobotDataset`. The rows take turns.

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
import time
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from tabulate import tabulate

import pipeline
from benchmarks.datasets import cpu_seconds
from pipeline.runs.mapping_log import MappingLog

PEER = Path(__file__).with_name("robots_peer.py")
SAMPLES = {
    "1 frame, 100 actions": {"frames": 1, "stride": 1, "actions": 100, "batch_size": 32},
    "2 frames, 16 actions": {"frames": 2, "stride": 1, "actions": 16, "batch_size": 32},
    "16 frames at stride 4": {"frames": 16, "stride": 4, "actions": 16, "batch_size": 4},
}
CACHED = ["cache=shared", "data.short_side=96", "collate=resize", "collate.size=[96,128]"]
Timing = dict[str, float]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.robots")
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--python", required=True, help="that of an environment with LeRobot")
    parser.add_argument("--footage", help="a video from which to record the dataset first")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    lerobot = [options.python, "-P", str(PEER)]
    if options.footage:
        subprocess.run([*lerobot, "write", options.dataset, options.footage], check=True)

    table = []
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as home, subprocess.Popen([*lerobot, "time", options.dataset], **pipes) as peer:
        assert peer.stdin and peer.stdout
        os.environ["CLIPLINE_HOME"] = home
        _ours(options, SAMPLES["1 frame, 100 actions"], CACHED)  # fills the cache
        for name, sample in SAMPLES.items():
            timings: dict[str, list[Timing]] = {"LeRobot": [], "Clipline": [], "Clipline, warm cache": []}
            for _ in range(options.rounds):
                request = sample | {"workers": options.workers, "seconds": options.seconds}
                print(json.dumps(request), file=peer.stdin, flush=True)
                timings["LeRobot"].append(json.loads(peer.stdout.readline()))
                timings["Clipline"].append(_ours(options, sample, ["collate=full_size"]))
                timings["Clipline, warm cache"].append(_ours(options, sample, CACHED))
            table += [{"sample": name, "loader": each, **_row(timings[each], timings["LeRobot"])} for each in timings]
    print(tabulate(table, "keys", "github", floatfmt=".4g"))


def _ours(options: argparse.Namespace, sample: dict[str, int], overrides: list[str]) -> Timing:
    keys = {"clip.frames": sample["frames"], "clip.stride": sample["stride"], "fields.action.length": sample["actions"]}
    keys |= {"batch_size": sample["batch_size"], "loader.num_workers": options.workers, "epochs": 1000}
    given = [f"data.root={options.dataset}", "data.val_fraction=0", *(f"{key}={each}" for key, each in keys.items())]
    config = pipeline.compose("experiment=imitation", *given, *overrides)
    with pipeline.open_batches(config) as batches, MappingLog(Path(os.environ["CLIPLINE_HOME"]), "train", 0) as log:
        for _ in islice(batches, 4 * options.workers):
            pass
        samples, cpu, began = 0, cpu_seconds(), time.perf_counter()
        while time.perf_counter() - began < options.seconds:
            batch = next(batches)
            log.write(batch.receipt)
            samples += len(batch)
        return {"samples": samples, "seconds": time.perf_counter() - began, "cpu": cpu_seconds() - cpu}


def _row(timings: list[Timing], of_peer: list[Timing]) -> dict[str, Any]:
    speeds, peers = ([each["samples"] / each["seconds"] for each in side] for side in (timings, of_peer))
    ratios = [speed / peer for speed, peer in zip(speeds, peers)]
    return {
        "samples/s": median(speeds),
        "CPU ms a sample": median(1000 * each["cpu"] / each["samples"] for each in timings),
        "ratio": median(ratios),
        "range": f"{min(ratios):.2f} to {max(ratios):.2f}",
        "samples timed": sum(each["samples"] for each in timings),
    }


if __name__ == "__main__":
    main()
