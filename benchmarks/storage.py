"""Archives and a slow server against a plain folder, frame folders against a plain DataLoader, and many members."""

import io
import os
import tarfile
import time
import warnings
import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterable
from itertools import cycle
from statistics import median
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.io import decode_jpeg, read_file

from benchmarks.datasets import Table, video_builder
from benchmarks.server import serve
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.pictures import FrameFolders, Images
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.base import Draw
from pipeline.loading.loader.sampler_driven import SamplerDriven
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule
from pipeline.video import Video

COPIES = 8  # of each video. A timing is one pass in new workers, so nothing that was fetched is used twice.
SAMPLES, SHARDS = 100_000, 10


def run(options: Namespace) -> Table:
    """Clips a second from each storage. The rows take turns, so that noise falls on all alike.

    Result, as a share of the plain folder's: a tar 108%, a zip 102%, and HTTP with 50 ms added to each request 99%.
    With 5% of the requests failing it is 100%, with the same digests.
    """
    folder = options.scratch / "storage"
    (folder / "plain").mkdir(parents=True)
    with (
        tarfile.open(folder / "all.tar", "w", dereference=True) as tar,
        zipfile.ZipFile(folder / "stored.zip", "w") as stored,
        zipfile.ZipFile(folder / "deflated.zip", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for number, video in enumerate(sorted(options.root.iterdir()) * COPIES):
            os.link(video, folder / "plain" / (name := f"{number:05}{video.suffix}"))
            for add in (tar.add, stored.write, deflated.write):
                add(video, name)

    with serve(folder) as server:
        setups = {  # the root, the seconds added to each request, and the share of them that fail
            "folder": (folder / "plain", 0, 0),
            "tar": (folder / "all.tar", 0, 0),
            "zip": (folder / "stored.zip", 0, 0),
            "zip, deflated": (folder / "deflated.zip", 0, 0),
            "HTTP, 50 ms": (f"{server.url}/plain", 0.05, 0),
            "tar over HTTP, 50 ms": (f"{server.url}/all.tar", 0.05, 0),
            "HTTP, 50 ms, 5% failing": (f"{server.url}/plain", 0.05, 0.05),
        }
        builders = {
            name: _once_each(video_builder(options, Videos(root=root))) for name, (root, _, _) in setups.items()
        }
        rounds: dict[str, list[dict[str, Any]]] = {name: [] for name in setups}
        for _ in range(options.rounds):
            for name, (_, server.delay.value, server.failing.value) in setups.items():
                before, digests = server.requests.value, []
                timing = _timed(lambda: _ours(builders[name], options, 1, digests))  # noqa: B023
                requests = (server.requests.value - before) / len(digests)
                rounds[name].append(timing | {"requests a clip": requests, "digests": digests})
    expected = rounds["folder"][0]["digests"]
    same = {name: [each.pop("digests") == expected for each in found] for name, found in rounds.items()}
    return [row | {"same digests": all(same[row["row"]])} for row in _medians(rounds, "folder")]


def frames(options: Namespace) -> Table:
    """The same frames and boxes of JPEG frame folders, from Clipline and from a plain DataLoader.

    Result: 1.22x the DataLoader, which uses torchvision's `decode_jpeg`, with the same pixels.
    """
    root = options.scratch / "frames"
    for video in sorted(options.root.iterdir()):
        (root / video.stem).mkdir(parents=True)
        source = Video(video)
        for number, pixels in enumerate(source.read(range(len(source)))):
            Image.fromarray(pixels).save(root / video.stem / f"img_{number + 1:05}.jpg", quality=90)
    builder, passes = video_builder(options, FrameFolders(root=root)), COPIES
    plain = PlainFrames(builder, passes * builder.schedule.steps_per_pass)
    difference = (torch.stack([plain[row] for row in range(2)]).short() - builder[0].inputs[:2]).abs().max().item()
    loaders: dict[str, Callable[[], Iterable[Any]]] = {
        "DataLoader, decode_jpeg": lambda: DataLoader(plain, builder.schedule.batch_size, num_workers=options.workers),
        "Clipline": lambda: _ours(builder, options, passes, []),
    }
    rounds: dict[str, list[dict[str, Any]]] = {name: [] for name in loaders}
    for _ in range(options.rounds):
        for name, loader in loaders.items():
            rounds[name].append(_timed(loader))
    return [row | {"largest pixel difference": difference} for row in _medians(rounds, "DataLoader, decode_jpeg")]


class PlainFrames(Dataset):
    """What people write by hand. Its clips and boxes are worked out before the timing."""

    def __init__(self, builder: BatchBuilder, steps: int) -> None:
        collate: Any = builder.collate
        catalog, self.size, self.clips = builder.catalog, collate.shape, []
        for plan in (builder.schedule[step] for step in range(steps)):
            for slot, (item, numbers) in enumerate(zip(plan.items.tolist(), plan.frames.tolist())):
                shape = catalog.layout(item).shape
                box = collate.box(*shape[:2], Draw(plan.seed, slot, shape))
                self.clips.append(([f"{catalog.root}/{catalog.path(item)}/img_{n + 1:05}.jpg" for n in numbers], box))

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, position: int) -> torch.Tensor:
        paths, (top, left, height, width) = self.clips[position]
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            images = decode_jpeg([read_file(path) for path in paths])
        # Channels last, as they were decoded, which is the layout that torch resizes quickest.
        clip = torch.stack([image.permute(1, 2, 0)[top : top + height, left : left + width] for image in images])
        return torch.nn.functional.interpolate(clip.permute(0, 3, 1, 2), self.size, mode="bilinear", antialias=True)


def members(options: Namespace) -> Table:
    """Seconds to open labelled images in shards, and to open them again. A sample is two members.

    Result: reopening 100,000 samples takes 5.7 s, while the other core is busy.
    """
    root, picture = options.scratch / "shards", io.BytesIO()
    root.mkdir()
    Image.new("RGB", (16, 16)).save(picture, "JPEG")
    for shard in range(SHARDS):
        with tarfile.open(root / f"{shard:03}.tar", "w") as tar:
            for number, label in zip(range(shard, SAMPLES, SHARDS), cycle([b"0", b"1", b"2"])):
                for name, content in [(f"{number:07}.jpg", picture.getvalue()), (f"{number:07}.cls", label)]:
                    info = tarfile.TarInfo(name)
                    info.size = len(content)
                    tar.addfile(info, io.BytesIO(content))
    seconds = []
    for _ in range(1 + options.rounds):
        began = time.perf_counter()
        items = sum(map(len, Images(root=root).load().catalogs.values()))
        seconds.append(time.perf_counter() - began)
    return [{"items": items, "members": 2 * items, "first open, s": seconds[0], "reopen, s": median(seconds[1:])}]


def _once_each(builder: BatchBuilder) -> BatchBuilder:
    """One clip of each video a pass, so that every clip costs a fetch."""
    old = builder.schedule
    schedule = Schedule(old.catalog, PerVideo(clips_per_video=1), old.clip, batch_size=old.batch_size)
    return BatchBuilder(schedule, builder.collate)


def _ours(builder: BatchBuilder, options: Namespace, passes: int, digests: list[int]) -> Iterable[Any]:
    steps = range(passes * builder.schedule.steps_per_pass)
    with SamplerDriven(num_workers=options.workers).open(builder, steps) as batches:
        for batch in batches:
            digests += batch.receipt.digests.tolist()
            yield batch


def _timed(loader: Callable[[], Iterable[Any]]) -> dict[str, Any]:
    """From starting the workers to their end. The CPU time is theirs and ours, and not the server's."""
    cpu, began = sum(os.times()[:4]), time.perf_counter()
    clips = sum(map(len, loader()))
    seconds = time.perf_counter() - began
    return {"clips/s": clips / seconds, "CPU ms a clip": (sum(os.times()[:4]) - cpu) / clips * 1000}


def _medians(rounds: dict[str, list[dict[str, Any]]], baseline: str) -> Table:
    rows = {name: {key: median(each[key] for each in found) for key in found[0]} for name, found in rounds.items()}
    return [{"row": name, **row, "x first": row["clips/s"] / rows[baseline]["clips/s"]} for name, row in rows.items()]
