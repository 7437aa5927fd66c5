"""The other decoders, each used as its documentation advises, on the very clips and crops that Clipline plans.

All get one decoding thread a worker. All but SPDL get the same antialiased uint8 resize on channels-last frames.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate
from torchvision.transforms.v2.functional import resized_crop

from pipeline.common.clock import frame_times
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.base import Draw
from pipeline.loading.collate.crop import Crop
from pipeline.video.decode import decode

Read = Callable[[str, list[int]], torch.Tensor]  # sorted frames, as [T, H, W, 3]


def read_torchcodec(path: str, frames: list[int], seek_mode: Any) -> torch.Tensor:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, seek_mode=seek_mode, num_ffmpeg_threads=1, dimension_order="NHWC")
    return decoder.get_frames_at(frames).data


def read_decord(path: str, frames: list[int]) -> torch.Tensor:
    import decord

    decord.bridge.set_bridge("torch")
    return decord.VideoReader(path, num_threads=1).get_batch(frames)


def read_opencv(path: str, frames: list[int]) -> torch.Tensor:
    import cv2

    cv2.setNumThreads(0)
    capture, images = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), []
    capture.set(cv2.CAP_PROP_POS_FRAMES, frames[0])
    for before, frame in zip([frames[0] - 1, *frames], frames):
        for _ in range(frame - before):
            capture.grab()
        images.append(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))
    capture.release()
    return torch.from_numpy(np.stack(images))


PEERS: dict[str, Read] = {
    "TorchCodec exact": partial(read_torchcodec, seek_mode="exact"),
    "TorchCodec approximate": partial(read_torchcodec, seek_mode="approximate"),
    "decord": read_decord,
    "OpenCV": read_opencv,
}


class PeerBatches(Dataset):
    """`batches[step]`. If `grouped`, a video's clips in a batch share one read. With no `read`, it only decodes."""

    def __init__(self, builder: BatchBuilder, steps: int, read: Read | None, *, grouped: bool) -> None:
        assert isinstance(builder.collate, Crop)
        self.catalog, self.crop, self.read, self.grouped = builder.catalog, builder.collate, read, grouped
        self.plans = [builder.schedule[step] for step in range(steps)]
        self.shapes = [self.catalog.layout(item).shape for item in range(len(self.catalog))]

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, step: int) -> torch.Tensor:
        plan, groups, clips = self.plans[step], defaultdict(list), {}
        for slot, item in enumerate(plan.items.tolist()):
            groups[item, 0 if self.grouped else slot].append(slot)
        for (item, _), slots in groups.items():
            path, wanted = self.catalog.root / self.catalog.path(item), np.unique(plan.frames[slots])
            if self.read is None:
                decoded = decode(path, self.catalog.stored(item).index.details, wanted.tolist())
                clips |= dict.fromkeys(slots, torch.tensor(sum(1 for _ in decoded)))
                continue
            frames = self.read(str(path), wanted.tolist())
            for slot in slots:
                picks = wanted.searchsorted(plan.frames[slot])
                clip = frames if len(slots) == 1 and len(wanted) == len(picks) else frames[picks]
                box = self.crop.box(*self.shapes[item][:2], Draw(plan.seed, slot, self.shapes[item]))
                clips[slot] = resized_crop(clip.permute(0, 3, 1, 2), *box, [self.crop.size] * 2, antialias=True)
        return default_collate([clips[slot] for slot in sorted(clips)])


@contextmanager
def spdl_batches(builder: BatchBuilder, steps: int, workers: int) -> Iterator[Iterator[torch.Tensor]]:
    """SPDL's pipeline of threads. FFmpeg's filters pick the frames, crop and resize, as its documentation advises."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    catalog, crop = builder.catalog, builder.collate
    assert isinstance(crop, Crop)

    def clips() -> Iterator[tuple[str, tuple[float, float] | None, str]]:
        for plan in map(builder.schedule.__getitem__, range(steps)):
            for slot, (item, frames) in enumerate(zip(plan.items.tolist(), plan.frames)):
                index, shape = catalog.stored(item).index, catalog.layout(item).shape
                top, left, height, width = crop.box(*shape[:2], Draw(plan.seed, slot, shape))
                start, end = frame_times(index)[frames[[0, -1]]] + np.array([-0.5, 1.5]) / index.rate
                picking = f"trim=start={max(start, 0)},framestep={frames[1] - frames[0]},trim=end_frame={len(frames)}"
                resizing = f"crop={width}:{height}:{left}:{top}:exact=1,scale={crop.size}:{crop.size}:flags=bilinear"
                window = (start, end) if frames[0] else None  # it cannot seek to the start of an AVI file
                yield str(catalog.location_of(item)), window, f"{picking},{resizing},format=rgb24"

    def read(clip: tuple[str, Any, str]) -> Any:
        path, window, filters = clip
        frames = spdl.io.decode_packets(spdl.io.demux_video(path, timestamp=window), filter_desc=filters)
        length = builder.schedule.clip.longest  # going by an AVI file's times, it may find one frame too few
        return frames if len(frames) == length else frames[[min(at, len(frames) - 1) for at in range(length)]]

    def collate(frames: list[Any]) -> torch.Tensor:
        return spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 1, 4, 2, 3)

    stages = PipelineBuilder().add_source(clips()).pipe(read, concurrency=workers, output_order="input")
    stages = stages.aggregate(builder.schedule.batch_size).pipe(collate).add_sink(2 * workers)
    running = stages.build(num_threads=workers, max_failures=0)
    with running.auto_stop():
        yield iter(running.get_iterator())
