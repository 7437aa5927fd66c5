"""32 frames from ten minutes of video, on one core, against TorchCodec. The rows take turns, and the median counts.

The videos are joined into one, at 256p with a keyframe every 5 s. Every row resizes its frames to 224. TorchCodec takes
the evenly spaced frames of `clip=segments`, from a decoder that it may keep open. docs/figures.md has the results.
"""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import av
import torch
from torchvision.transforms.v2.functional import resize

from benchmarks.datasets import Table
from pipeline.catalog.sources.folder import Videos
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.crops import Resize
from pipeline.sampling.clips.segments import Segments
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule

RATE, SECONDS, KEYFRAME_SECONDS, FRAMES, CLIPS = 30, 600, 5, 32, 10


def run(options: Namespace) -> Table:
    from torchcodec.decoders import VideoDecoder

    torch.set_num_threads(1)
    (root := options.scratch / "sparse").mkdir()
    _write(root / "long.mp4", sorted(options.root.iterdir()))
    catalog = Videos(root=root).load(["all"])["all"]
    plain, snapped = (
        BatchBuilder(Schedule(catalog, PerVideo(), clip, batch_size=1), Resize(size=options.size))
        for clip in (Segments(frames=FRAMES), Segments(frames=FRAMES, snap="keyframes"))
    )

    def torchcodec(seek_mode: Any) -> Callable[[int], Any]:
        decoder = VideoDecoder(root / "long.mp4", seek_mode=seek_mode, num_ffmpeg_threads=1)
        return lambda step: resize(
            decoder.get_frames_at(plain.schedule[step].frames[0].tolist()).data, [options.size] * 2
        )

    rows = {f"TorchCodec {mode}": torchcodec(mode) for mode in ("exact", "approximate")}
    rows |= {"Clipline": plain.__getitem__, "Clipline, clip.snap=keyframes": snapped.__getitem__}
    timings: dict[str, list[float]] = {name: [] for name in rows}
    for step in range(CLIPS * options.rounds):
        for name, read in rows.items():
            began = time.perf_counter()
            read(step)
            timings[name].append(1000 * (time.perf_counter() - began))
    best = min(median(each) for name, each in timings.items() if name.startswith("TorchCodec"))
    return [{"loader": name, "ms a clip": median(each), "ratio": best / median(each)} for name, each in timings.items()]


def _write(path: Path, videos: list[Path]) -> None:
    settings = {"preset": "fast", "g": str(RATE * KEYFRAME_SECONDS), "sc_threshold": "0"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, settings, width=340, height=256)
        for number, frame in enumerate(islice(_frames(videos), RATE * SECONDS)):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, RATE), av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _frames(videos: list[Path]) -> Iterator[av.VideoFrame]:
    for video in cycle(videos):
        with av.open(video) as container:
            yield from (frame.reformat(340, 256, "yuv420p", threads=1) for frame in container.decode(video=0))
