"""Frames that do not fit into memory at full size are read in pieces, and give the same batch."""

import numpy as np
import pytest

import pipeline
from pipeline.video import VideoReader
from pipeline.video.planes import PlanesReader
from tests.helpers import AWKWARD

ROOM = 10  # frames


def batches(*overrides):
    config = pipeline.compose("data=folder", "epochs=1", "loader.num_workers=0", "collate.size=16", *overrides)
    with pipeline.open_batches(config) as stream:
        return [(batch.inputs.numpy().tobytes(), batch.receipt.clips) for batch in stream]


@pytest.mark.parametrize(
    "overrides",
    [
        "clip=whole collate=clip_crop collate.flip=true",
        "clip=whole collate=pad clip.short=loop data.pixels=yuv",
        "clip=whole cache=shared cache.dir=cache",
        "clip=whole cache=ahead",
        "sampler.clips_together=4 fields=[second]",
        "sampler.clips_together=4 clip.frames=6",
    ],
)
@pytest.mark.slow
def test_a_long_clip_is_held_a_piece_at_a_time_and_is_the_same(overrides, own_videos, monkeypatch):
    for name in ("down", "left", "right"):
        for path in (own_videos / name).glob("00[12].mp4"):
            path.unlink()
    overrides = [f"data.root={own_videos}", "data.val_fraction=0", "batch_size=8", *overrides.split()]
    whole = batches(*overrides)
    frame = pipeline.Video(own_videos / "up/000.mp4").read([0])
    monkeypatch.setattr("pipeline.loading.filler.MOST_HELD", ROOM * frame.nbytes)
    sizes = []
    for kind in (VideoReader, PlanesReader):
        monkeypatch.setattr(kind, "finish", lambda self, path, frames: sizes.append(len(frames.data)) or frames)
    assert batches(*overrides) == whole
    assert 0 < max(sizes) <= ROOM


def test_damage_in_a_later_piece_is_replaced_like_any_other(own_videos, monkeypatch):
    (own_videos / "up/bad.mp4").write_bytes((AWKWARD / "damaged_middle.mp4").read_bytes())
    overrides = [f"data.root={own_videos}", "data.val_fraction=0", "clip=whole", "sampler.clips_per_video=1"]
    whole = batches(*overrides)
    assert np.sum(["replaces" in clip for _, clips in whole for clip in clips]) == 1
    monkeypatch.setattr("pipeline.loading.filler.MOST_HELD", 500_000)
    assert batches(*overrides) == whole
