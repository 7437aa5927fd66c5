"""A timeline may cost 1.3 times one plain decode plus the model, and no more memory for 60 minutes than for 6.

Result: 1.08 and 1.18 times for 6 and 60 minutes, in 672 and 692 MB.
"""

import multiprocessing
import os
import resource
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path
from statistics import median
from typing import Any

import av
import torch
from av.video.reformatter import VideoReformatter

from benchmarks.datasets import Table
from pipeline.app.cli import main
from pipeline.app.predicting.files import NewFiles
from pipeline.app.trained import for_new_files
from pipeline.common.processes import keep_freed_memory
from pipeline.domains.timelines.predicting import window_frames
from pipeline.training.world import World

MINUTES = (6, 60)


def run(options: Namespace) -> Table:
    """Each figure comes from a new process, in CPU seconds on one thread. The timeline's includes indexing the file."""
    folder, table = options.scratch / "timeline run", []
    _apart(main, ["train", "experiment=timeline", "epochs=1", "steps_per_epoch=20", f"hydra.run.dir={folder}"])
    for minutes in MINUTES:
        rounds = []
        for number in range(options.rounds):  # a new name each time, so that no index is there yet
            _repeat(min(options.root.iterdir()), path := options.scratch / f"{minutes}-{number}.mp4", minutes * 60)
            rounds.append((*_apart(_timeline, folder, path), *_apart(_decode, path), _apart(_model, folder, path)))
            path.unlink()
        ours, memory, decode, convert, model = map(median, zip(*rounds))
        seconds = {"timeline": ours, "decode": decode, "to RGB": convert, "model": model}
        ratios = {"x (decode + model)": ours / (decode + model), "with RGB": ours / (decode + convert + model)}
        table.append({"minutes": minutes, **seconds, **ratios, "peak MB": memory})
    return table


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A spawned process would inherit this one's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), _one_cpu) as pool:
        return pool.submit(function, *arguments).result()


def _one_cpu() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)


def _repeat(source: Path, path: Path, seconds: float) -> None:
    """The source's packets again and again, which needs no encoding."""
    with av.open(source) as given, av.open(path, "w") as container:
        stream = container.add_stream_from_template(original := given.streams.video[0])
        packets = [(bytes(each), each.pts, each.dts, each.is_keyframe) for each in given.demux(original) if each.size]
        times = sorted(pts for _, pts, _, _ in packets)
        span = times[-1] - times[0] + times[1] - times[0]
        for shift in range(0, int(Fraction(seconds) / original.time_base), span):
            for content, pts, dts, is_keyframe in packets:
                packet = av.Packet(content)
                packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, is_keyframe
                packet.time_base, packet.stream = original.time_base, stream
                container.mux(packet)


def _timeline(folder: Path, path: Path) -> tuple[float, float]:
    began = time.process_time()
    main(["predict", str(folder), str(path), "--timeline", str(path.with_suffix(".csv"))])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.process_time() - began, peak


def _decode(path: Path) -> tuple[float, float]:
    """The seconds to decode every frame, and those to convert them."""
    began, converting, converter = time.process_time(), 0.0, VideoReformatter()
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for frame in container.decode(video=0):
            decoded = time.process_time()
            converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            converting += time.process_time() - decoded
    return time.process_time() - began - converting, converting


def _model(folder: Path, path: Path) -> float:
    """Loading the run, and the network alone on as many clips as the timeline has windows."""
    keep_freed_memory()
    began = time.process_time()
    trained = for_new_files(folder, None)
    loading = time.process_time() - began
    builder = trained.builder(NewFiles(trained, [path]).catalog, 1, 1, World())
    network, windows = trained.runner(builder, World()).network.eval(), window_frames(builder.schedule, None, 0)
    clips = torch.randint(256, (trained.job.batch_size, *trained.batch_spec().input_shape), dtype=torch.uint8)
    began = time.process_time()
    with torch.no_grad():
        for begin in range(0, len(windows), len(clips)):
            network(clips[: len(windows) - begin])
    return loading + time.process_time() - began
