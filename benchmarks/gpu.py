"""`make gpu`: every CUDA check and timing in one table, without the network. With no GPU, it runs on the CPU.

    python -m benchmarks.gpu [CHECK ...]

The table also goes to outputs/gpu.md. A failed check does not stop the others, though a CUDA error may fail them too.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from tabulate import tabulate

import pipeline
from benchmarks.datasets import copy_videos, generate_videos
from pipeline.app.cli import main as clipline
from pipeline.app.project import CONF
from pipeline.common.cluster import Place
from pipeline.common.processes import core_count
from pipeline.runs.folder import Run, read_lines
from pipeline.tasks.classification import Classification
from pipeline.training.runner import Runner
from pipeline.training.world import World

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL = ["epochs=2", "steps_per_epoch=6", "optimizer=sgd", "accumulate=2", "collate.size=96", "autocast=false"]
FEW_STEPS = ["epochs=1", "steps_per_epoch=3", "val_steps_per_epoch=2", "autocast=true"]
TASKS = {  # any other has an experiment of its name
    "classification": ["task.mixup_alpha=0.2", "callbacks=[ema]"],
    "multilabel": ["data=tagged", "task=multilabel"],
    "regression": ["data=tagged", "task=regression", "data.target=speed"],
    "zero_shot": ["experiment=zero_shot", "data=synthetic"],
}
RANDOM_MODELS = {"chat": "smolvlm", "zero_shot": "xclip"}  # of tests/pretrained.py
LOADING = {  # the first also pays for indexing the videos
    "none": ["cache=none"],
    "ahead": ["cache=ahead", "cache.clips=16"],
    "shared": ["cache=shared"],
    "auto": [],
}
PARALLEL = {"ddp": [], "fsdp": ["parallel=fsdp", "parallel.block_parameters=1000", "parallel.recompute=true"]}
LOOPBACK = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo")
NEEDS = {"chat": "peft", "zero_shot": "transformers", "imitation": "pyarrow"}


class Skipped(Exception):
    pass


def train(*overrides: str, run: Path | None = None) -> Run:
    folder = run or Path(tempfile.mkdtemp(dir=os.environ["CLIPLINE_HOME"]), "run")
    with patch("pipeline.app.train.write_report", return_value="none"):
        pipeline.train(pipeline.compose(f"device={DEVICE}", *overrides), folder)
    return Run(folder)


@cache
def plain_run() -> Run:
    return train(*SMALL)


def steps(run: Run) -> list[dict[str, Any]]:
    return [line for line in read_lines(run.metrics) if line["split"] == "train"]


def like_the_plain_run(run: Run, most: float) -> str:
    pairs = list(zip(steps(run), steps(plain_run()), strict=True))
    assert all(one["digest"] == other["digest"] for one, other in pairs), "the batches differ"
    difference = max(abs(one["loss"] - other["loss"]) for one, other in pairs)
    assert difference <= most, f"the losses differ by {difference:.2g}"
    return f"The batches are equal, and the losses differ by at most {difference:.2g}."


def against_the_cpu() -> str:
    return like_the_plain_run(train(*SMALL, "device=cpu", "loader.num_workers=0"), 0.01)  # GPUs convolve in TF32


def copies() -> str:
    """The device is kept busy, so that a copy whose memory was used again too soon would show."""
    runner: Any = Runner(torch.nn.Identity(), Classification(), torch.device(DEVICE))  # type: ignore[arg-type]
    work = torch.ones([4096 if DEVICE == "cuda" else 16] * 2, device=DEVICE)
    pairs = []
    with pipeline.open_batches(pipeline.compose(*SMALL, "epochs=8")) as batches:
        for batch in batches:
            on_device = runner.on_device(batch)
            torch.linalg.matrix_power(work, 64)
            pairs.append((batch.inputs.clone(), on_device.inputs.clone()))
    assert all(here.equal(there.cpu()) for here, there in pairs), "a batch changed on its way"
    return f"All {len(pairs)} batches arrive byte for byte."


def resuming() -> str:
    first = train(*SMALL, "epochs=1")
    return like_the_plain_run(train(*SMALL, "resume=auto", run=first.folder), 0.001)


def mixed_precision() -> str:
    return like_the_plain_run(train(*SMALL, "autocast=true"), 0.05)


def evaluating() -> str:
    scores = []
    for device in (DEVICE, "cpu"):
        output = tempfile.mkdtemp(dir=os.environ["CLIPLINE_HOME"])
        clipline(["evaluate", str(plain_run()), "--output", f"{output}/scores", f"device={device}"])
        scores.append(np.load(Run(Path(output, "scores")).scores))
    difference = np.abs(scores[0] - scores[1]).max()
    assert difference <= 0.02, f"the scores differ by {difference:.2g}"
    return f"The scores differ from the CPU's by at most {difference:.2g}."


def waits(*overrides: str) -> int:
    """Returns how often a run makes the host wait for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            train(*overrides)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchroniz" in str(each.message) for each in caught)


def no_waiting(name: str) -> str:
    """A run waits a few times to start and to end. One with more steps, of either kind, must not wait more often."""
    if DEVICE == "cpu":
        raise Skipped("Only a GPU can be waited for.")
    if name == "chat":
        raise Skipped("It reads each answer's place from the GPU, and generates token by token.")
    lengths = [(2, 2), (2, 2), (6, 2), (2, 6)]  # the first warms up
    _, short, *longer = (
        waits(*task_overrides(name), f"steps_per_epoch={steps}", f"val_steps_per_epoch={val_steps}")
        for steps, val_steps in lengths
    )
    for kind, count in zip(("training", "validation"), longer):
        assert count <= short, f"a {kind} step waits for the GPU {(count - short) / 4:g} times"
    return "No step of training or validation waits for the GPU."


@cache
def world_of_one() -> World:
    os.environ |= LOOPBACK
    return World.joined(Place(), dist.HashStore())


def one_rank(parallel: str) -> str:
    plain_run()
    with patch.object(World, "current", world_of_one):
        run = train(*SMALL, *PARALLEL[parallel], "epochs=1")
        train(*SMALL, *PARALLEL[parallel], "resume=auto", run=run.folder)
    return f"{'NCCL' if DEVICE == 'cuda' else 'Gloo'} carries the gradients. {like_the_plain_run(run, 0.001)}"


def two_ranks(parallel: str) -> str:
    if torch.cuda.device_count() == 1:
        raise Skipped("It needs two GPUs.")
    run = Run(Path(tempfile.mkdtemp(dir=os.environ["CLIPLINE_HOME"]), "run"))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = ["-m", "pipeline", "train", *SMALL, *PARALLEL[parallel], f"hydra.run.dir={run}"]
    subprocess.run([*torchrun, *job], env=os.environ | LOOPBACK, stdout=sys.stderr, check=True, timeout=180)
    return like_the_plain_run(run, 0.01)


def task_overrides(name: str) -> list[str]:
    if name in NEEDS and not find_spec(NEEDS[name]):
        raise Skipped(f"It needs {NEEDS[name]}.")
    overrides = [*TASKS.get(name, [f"experiment={name}"]), *FEW_STEPS]
    if name in RANDOM_MODELS:
        from tests import pretrained

        pretrained.save(getattr(pretrained, RANDOM_MODELS[name]), folder := Path(os.environ["CLIPLINE_HOME"], name))
        overrides.append(f"model.name={folder}")
    return overrides


def task(name: str) -> str:
    summary = json.loads(train(*task_overrides(name)).summary.read_text())
    assert np.isfinite(summary["val_loss"]), "the validation loss is not a number"
    return f"After {summary['steps']} steps in bfloat16, the validation loss is {summary['val_loss']:.3g}."


@cache
def videos(count: int) -> Path:
    home = Path(os.environ["CLIPLINE_HOME"])
    (home / "videos").mkdir()
    for number, video in enumerate(generate_videos(home)):
        copy_videos([video], home / f"videos/{number}", count // 2)
    return home / "videos"


@cache
def loading(choice: str) -> tuple[float, float]:
    """Returns the seconds of a whole run of a 3D ResNet-18 on videos like Kinetics', and its share spent waiting."""
    count, batch_size, epochs = (48, 16, 6) if DEVICE == "cuda" else (2, 1, 1)
    data = ["data=folder", f"data.root={videos(count)}", "data.val_fraction=0", f"batch_size={batch_size}"]
    began = time.perf_counter()
    run = train(*data, f"epochs={epochs}", "model=r3d_18", "model.pretrained=false", *LOADING[choice])
    return time.perf_counter() - began, json.loads(run.summary.read_text())["data_wait_fraction"]


def waiting(choice: str) -> str:
    return "A run of r3d_18 takes {:.0f} s, and waits for data {:.0%} of the time.".format(*loading(choice))


def auto_against_the_best() -> str:
    seconds = {choice: loading(choice)[0] for choice in LOADING}
    best = min(seconds.keys() - {"auto"}, key=seconds.__getitem__)
    ratio = seconds[best] / seconds["auto"]
    assert ratio >= 0.9 or DEVICE == "cpu", f"the default is only {ratio:.2f} times as fast as cache={best}"
    return f"The default is {ratio:.2f} times as fast as the best other setting, cache={best}."


TASK_NAMES = [path.stem for path in sorted(CONF.glob("task/*.yaml"))]
CHECKS: dict[str, Callable[[], str]] = {
    **{each.__name__: each for each in (against_the_cpu, copies, resuming, mixed_precision, evaluating)},
    **{f"task={name}": partial(task, name) for name in TASK_NAMES},
    **{f"no_waiting={name}": partial(no_waiting, name) for name in TASK_NAMES},
    **{f"cache={choice}": partial(waiting, choice) for choice in LOADING},
    "cache=best": auto_against_the_best,
    **{f"two_ranks={name}": partial(two_ranks, name) for name in PARALLEL},
    **{f"one_rank={name}": partial(one_rank, name) for name in PARALLEL},  # last, because their process group stays
}


def outcome(name: str) -> list[Any]:
    began = time.perf_counter()
    try:
        with redirect_stdout(sys.stderr):
            verdict, text = "passed", CHECKS[name]()
    except Skipped as reason:
        verdict, text = "skipped", str(reason)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        verdict, text = "FAILED", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return [name, verdict, text, round(time.perf_counter() - began)]


def main(names: list[str]) -> None:
    if unknown := set(names) - CHECKS.keys():
        sys.exit(f"{__doc__}\nThe checks are {', '.join(CHECKS)}. {min(unknown)} is none of them.")
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"CLIPLINE_HOME": home, "HF_HUB_OFFLINE": "1"}
        rows = [outcome(name) for name in names or CHECKS]
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU was found, so this says nothing of CUDA"
    heading = f"{device}. torch {torch.__version__}, {core_count()} cores, {time.perf_counter() - began:.0f} s in all."
    text = f"{heading}\n\n{tabulate(rows, ['check', 'result', 'finding', 'seconds'], 'github')}\n"
    Path("outputs").mkdir(exist_ok=True)
    Path("outputs/gpu.md").write_text(text)
    print(text)
    sys.exit(any(verdict == "FAILED" for _, verdict, _, _ in rows))


if __name__ == "__main__":
    main(sys.argv[1:])
