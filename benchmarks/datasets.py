"""The videos and the loading set-up that the benchmarks share."""

import shutil
from argparse import Namespace
from fractions import Fraction
from itertools import cycle
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch

from pipeline.catalog.sources.base import Source
from pipeline.catalog.sources.folder import Videos
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule

FRAMES, BATCH_SIZE = 16, 8
Table = list[dict[str, Any]]


def generate_videos(folder: Path) -> list[Path]:
    """Ten seconds of a drifting, grainy texture at 340 x 256, encoded with x264's defaults, as Kinetics copies are."""
    random, paths = np.random.RandomState(0), [folder / f"generated{number}.mp4" for number in range(2)]
    for path in paths:
        coarse = torch.from_numpy(random.rand(1, 3, 60, 90) * 200)
        texture = torch.nn.functional.interpolate(coarse, (600, 1000), mode="bilinear")[0].permute(1, 2, 0).numpy()
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", Fraction(30), {"threads": "1"}, width=340, height=256)
            for i in range(300):
                pixels = texture[i : i + 256, 2 * i : 2 * i + 340] + random.randint(0, 16, (256, 340, 1))
                frame = av.VideoFrame.from_ndarray(pixels.astype(np.uint8, order="C"), format="rgb24")
                container.mux(stream.encode(frame.reformat(format="yuv420p", threads=1)))
            container.mux(stream.encode(None))
    return paths


def copy_videos(videos: list[Path], root: Path, count: int) -> None:
    root.mkdir()
    for number, video in zip(range(count), cycle(videos)):
        shutil.copyfile(video, root / f"{number:05}{video.suffix}")


def video_builder(
    options: Namespace, source: Source | None = None, cache: Cache | None = None, *, together: int = 1
) -> BatchBuilder:
    catalog = (source or Videos(root=options.root)).load(["all"])["all"]
    sampler, clip = PerVideo(clips_together=together), Dense(frames=FRAMES, stride=options.stride)
    return BatchBuilder(Schedule(catalog, sampler, clip, batch_size=BATCH_SIZE), ClipCrop(size=options.size), cache)
