import csv
import json
import multiprocessing
import os
import signal
import sys
import time
import zlib
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import psutil
import pytest
import torch
from av.video.reformatter import VideoReformatter

from pipeline.app.cli import main
from pipeline.arrays.descriptors import DescriptorReader
from pipeline.catalog.items import Item, make_catalog
from pipeline.loading.batch_spec import BatchSpec, FieldSpec
from pipeline.records import Entry, FileIndex, StoredIndex
from pipeline.training.learner import Learner

REPOSITORY = Path(__file__).parents[1]
AWKWARD = REPOSITORY / "tests/data/awkward"
LOADERS = sorted(path.stem for path in (REPOSITORY / "conf/loader").glob("*.yaml"))
WORKERS = "loader.num_workers=2"


def clipline(*arguments):
    main([str(argument) for argument in arguments])


def train(run, *overrides, report=False):
    """Runs `clipline train` in this process.

    Workers and the report take longer than the run. So it has workers only if an override names the loader or the
    cache, as `WORKERS` does, and a report only if that is asked for.
    """
    if not any(str(each).startswith(("loader", "cache")) for each in overrides):
        overrides = ("loader.num_workers=0", *overrides)
    with nullcontext() if report else patch("pipeline.app.train.write_report"):
        clipline("train", *overrides, f"hydra.run.dir={run}")
    return Path(run)


def refusal(*arguments):
    """The message of a command that must fail."""
    with pytest.raises(SystemExit) as stopped:
        clipline(*arguments)
    assert isinstance(stopped.value.code, str)
    return stopped.value.code


def forget_modules(prefix):
    for name in [name for name in sys.modules if name.startswith(prefix)]:
        del sys.modules[name]


def forked(function, *arguments):
    """A process that has torch imported already."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def exit_code(process, seconds=120):
    process.join(seconds)
    if process.is_alive():
        process.kill()
        pytest.fail("The process hangs.")
    return process.exitcode


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def without_workers(log):
    """The lines of a mapping log, apart from which worker built each batch."""
    return [line | {"worker": None} for line in lines(log)]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def losses(run):
    return [(line["step"], line["loss"]) for line in lines(run / "metrics.jsonl") if line["split"] == "train"]


def weights(run, name="last"):
    checkpoint = torch.load(run / f"checkpoints/{name}.pt", weights_only=True)
    return {key: value.numpy().tobytes() for key, value in checkpoint["model"].items()}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plain_decode(path):
    """The truth: every frame from front to back, upright, at the first one's size."""
    lenient = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    with av.open(os.fspath(path), **lenient) as container:
        stream = container.streams.best("video")
        stream.codec_context.thread_count = 1
        first, converter, frames = None, VideoReformatter(), []
        for packet in container.demux(stream):
            for frame in packet.decode() if packet.size or packet.dts is None else ():
                first = first or frame
                pixels = converter.reformat(frame, first.width, first.height, "rgb24", threads=1).to_ndarray()
                frames.append(np.rot90(pixels, round(first.rotation / 90)))
    return np.stack(frames)


def made_up_catalog(lengths, labels=None, rate=25.0, times=None):
    """Items `0`, `1`, ... with no files behind them."""
    labels = [str(label) for label in labels or [0] * len(lengths)]
    items = [
        Item(Entry(str(i), label), StoredIndex("", "", FileIndex(length, {}, rate, times)), 0, length)
        for i, (length, label) in enumerate(zip(lengths, labels))
    ]
    return make_catalog(Path("/nowhere"), DescriptorReader(), sorted(set(labels)), items)


def spec_of(shape, outputs):
    """Describes batches that have only inputs, whose clips have this shape."""
    fields = {"inputs": FieldSpec(tuple(shape), "float32")}
    return BatchSpec(fields=fields, input_shape=tuple(shape), classes=[], outputs=outputs)


def write_rows(root, lengths, file_format="NETCDF4"):
    """NetCDF files whose row r of file f holds [f, r]."""
    import netCDF4

    root.mkdir(exist_ok=True)
    for number, length in enumerate(lengths):
        with netCDF4.Dataset(root / f"{number:02}.nc", "w", format=file_format) as file:
            file.createDimension("sample", length)
            file.createDimension("feature", 2)
            file.createVariable("x", "f4", ("sample", "feature"))[:] = [[number, row] for row in range(length)]
            file.createVariable("y", "f4", ("sample",))[:] = np.arange(length) / length
    return root


ARRAYS = ["experiment=descriptors", "data.root=data", "model=linear", "epochs=1", "sampler.clips_per_video=1"]


def write_arrays(names, root="data"):
    """Files that `ARRAYS` trains on at once. `names` may give the number that each holds, to make identical ones."""
    numbers = names if isinstance(names, dict) else {name: zlib.crc32(f"{root}/{name}".encode()) for name in names}
    for name, number in numbers.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"{root}/{name}.npy", np.random.RandomState(int(number)).randn(8, 2).astype(np.float32))


def in_classes(count, folder="", start=0):
    return [f"{folder}{label}/{number}" for label in "ab" for number in range(start, start + count)]


def paths_in(run, split):
    return {item["path"] for item in lines(Path(run) / "items.jsonl") if item["split"] == split}


def read_json(path):
    return json.loads(Path(path).read_text())


def distinct_copy(video, path):
    """The same frames in a file with other bytes, which no split takes for a copy. MP4 ignores a "free" box."""
    mark = zlib.crc32(os.fsencode("/".join(Path(path).parts[-3:]))).to_bytes(4)
    Path(path).write_bytes(Path(video).read_bytes() + b"\0\0\0\x0cfree" + mark)


def write_classes(count, folders=("",)):
    """Arrays of two classes that a linear model can mostly tell apart."""
    random = np.random.RandomState(0)
    for name in (name for folder in folders for name in in_classes(count, folder)):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"data/{name}.npy", (random.randn(1, 2) + 2 * ("a/" in name) - 1).repeat(8, 0).astype(np.float32))


def table_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def killed_at(step, command):
    """Runs a command in a process that is killed as it begins its training step of this number, over all its jobs."""

    def job():
        calls, learn = iter(range(step - 1)), Learner.learn

        def fatal(*arguments, **options):
            if next(calls, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return learn(*arguments, **options)

        Learner.learn = fatal
        clipline(*command)

    return exit_code(forked(job))
