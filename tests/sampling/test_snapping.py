from dataclasses import replace
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.sampling.clips.segments import Segments
from pipeline.video import VideoReader
from tests.helpers import clipline, made_up_catalog, refusal, train
from tests.video.making import numbers, write

SNAP = ["clip=segments", "clip.snap=keyframes"]


class WithKeyframes(VideoReader):
    keyframes: list[int]

    def keyframe_numbers(self, index):
        return np.array(self.keyframes, np.int64)


@given(st.integers(1, 60), st.integers(0, 20), st.integers(1, 9), st.sets(st.integers(0, 90)), st.integers(0, 99))
def test_a_part_gives_its_nearest_keyframe_or_else_its_usual_frame(length, first, frames, keyframes, draw):
    reader = WithKeyframes(keyframes=sorted(keyframes))
    catalog = replace(made_up_catalog([length]).with_values(firsts=np.array([first])), reader=reader)
    plain, snapped = Segments(frames=frames), Segments(frames=frames, snap="keyframes")
    starts = np.arange(max(plain.start_counts(catalog)[0], 1))
    every = plain.offsets(catalog, np.zeros_like(starts), starts, 0, 0)  # so a column has all the frames of a part
    start = draw % len(starts)
    found = snapped.offsets(catalog, np.array([0]), np.array([start]), 0, 0)[0]
    for frame, usual, part in zip(found, every[start], every.T):
        there = [each for each in sorted(set(part)) if each + first in keyframes]
        assert frame == min(there, key=lambda each: abs(each - usual), default=usual)


@pytest.fixture
def long_videos(tmp_path):
    """100 frames, with a keyframe every 20, in a file that is read by timestamp and in one that is read by counting."""
    for name, codec, cuts in [("a/1.mp4", "libx264", "0"), ("b/2.avi", "mpeg4", "1000000000")]:  # no cuts
        (tmp_path / "videos" / name).parent.mkdir(parents=True)
        write(tmp_path / "videos" / name, range(100), codec, gop_size=20, options={"sc_threshold": cuts})
    return ["data=folder", f"data.root={tmp_path}/videos", "data.val_fraction=0", "loader.num_workers=0"]


def test_the_pixels_the_log_and_the_times_are_those_of_the_keyframes(long_videos, tmp_path):
    config = pipeline.compose(*long_videos, *SNAP, "clip.frames=10", "collate=full_size", "fields=[times]", "epochs=1")
    with pipeline.open_batches(config) as batches:
        batch = next(batches)
    assert {clip["path"] for clip in batch.receipt.clips} == {"a/1.mp4", "b/2.avi"}
    for pixels, times, clip in zip(batch.inputs, batch["times"], batch.receipt.clips):
        with av.open(tmp_path / "videos" / clip["path"]) as container:
            keyframes = {number for number, frame in enumerate(container.decode(video=0)) if frame.key_frame}
        assert numbers(pixels.permute(0, 2, 3, 1).numpy()) == clip["frames"]
        assert times.tolist() == pytest.approx([frame / 25 for frame in clip["frames"]])
        for frame, bounds in zip(clip["frames"], pairwise(range(0, 101, 10))):
            assert frame in (keyframes.intersection(range(*bounds)) or range(*bounds))
        assert 5 <= len(keyframes.intersection(clip["frames"])) < 10


@pytest.mark.parametrize(
    ("keys", "is_advised"),
    [
        (["clip=segments", "clip.frames=4"], True),
        (["clip=segments"], False),
        ([*SNAP, "clip.frames=4"], False),
        ([], False),
    ],
)
def test_check_advises_it_where_every_part_has_a_keyframe(long_videos, keys, is_advised, capsys):
    clipline("check", *long_videos, *keys)
    assert ("clip.snap=keyframes takes" in capsys.readouterr().out) == is_advised


def test_a_run_cannot_take_it_up_half_way(long_videos):
    train("run", *long_videos, "clip=segments", "model=none", "epochs=1")
    assert "clip.snap was None" in refusal(
        "train", *long_videos, *SNAP, "model=none", "resume=auto", "hydra.run.dir=run"
    )
