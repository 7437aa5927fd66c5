"""`data.pixels=yuv` against the default, which converts whole frames first."""

import json
import re
from itertools import product
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Video
from pipeline.catalog.sources.folder import Videos
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.loading.collate.crops import Pad
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule
from pipeline.video.synthetic import frame_number
from tests.helpers import AWKWARD, refusal, train
from tests.video.making import write

CAMERAS = AWKWARD.parent / "cameras"


def builder(root, pixels, collate, cache=None, short_side=None, seed=0, clips=2):
    catalog = Videos(root=root, pixels=pixels, short_side=short_side, max_bad_fraction=0.5, index_workers=0).load(
        ["all"]
    )["all"]
    return BatchBuilder(
        Schedule(catalog, PerVideo(clips_per_video=clips), Dense(frames=2), batch_size=1, seed=seed), collate, cache
    )


def decibels(root, collate, **options):
    """The lowest of each file."""
    rgb, yuv, lowest = builder(root, "rgb", collate, **options), builder(root, "yuv", collate, **options), {}
    for step in range(rgb.schedule.steps_per_pass):
        one, other = rgb[step], yuv[step]
        (clip,), (same,) = one.receipt.clips, other.receipt.clips
        assert clip | {"digest": 0} == same | {"digest": 0}
        error = max(float((one.inputs.float() - other.inputs).square().mean()), 1e-9)
        lowest[clip["path"]] = min(lowest.get(clip["path"], 999), 10 * np.log10(255**2 / error))
    return lowest


@pytest.mark.parametrize("short_side", [None, 256])
@pytest.mark.slow
def test_real_video_is_within_40_db_of_the_default(real_data, short_side):
    lowest = decibels(real_data / "real", ClipCrop(size=224, flip=True), short_side=short_side, clips=1)
    assert lowest.keys() == json.loads((real_data / "real.json").read_text()).keys()
    colour_bars = re.compile("torchcodec_(av1|bt709|h265)")
    assert {name: value for name, value in lowest.items() if value < (25 if colour_bars.match(name) else 40)} == {}


@pytest.mark.slow
def test_real_footage_is_as_close_in_every_matrix_range_depth_and_odd_size(real_data, tmp_path):
    frames = Video(real_data / "real/kinetics_SOX5yA1l24A.mp4").read([100, 101])
    kinds = product(
        ["yuv420p", "yuv420p10le", "yuv444p"], [(1, "ITU709"), (5, "ITU601"), (9, "BT2020")], [1, 2], [0, 1]
    )
    for number, (form, (matrix, name), value_range, odd) in enumerate(kinds):
        with av.open(tmp_path / f"{number}.mkv", "w") as container:
            stream = container.add_stream("ffv1", 25, width=340 - odd, height=256 - odd, pix_fmt=form)
            stream.codec_context.colorspace, stream.codec_context.color_range = matrix, value_range
            for pixels in frames[:, odd:, odd:]:
                frame = av.VideoFrame.from_ndarray(pixels.copy(), "rgb24")
                container.mux(
                    stream.encode(
                        frame.reformat(format=form, dst_colorspace=name, dst_color_range=value_range, threads=1)
                    )
                )
            container.mux(stream.encode(None))
    lowest = decibels(tmp_path, ClipCrop(size=224, flip=True))
    assert len(lowest) == 36
    assert min(lowest.values()) >= 40, lowest


@pytest.mark.parametrize("root", [AWKWARD, CAMERAS], ids=["awkward", "cameras"])
def test_every_turn_mirror_range_and_odd_size_gives_the_same_picture(root):
    """These are tiny test patterns, whose sharp colours are the worst case. A wrong turn or range gives far less."""
    assert {
        name: round(value, 1)
        for name, value in decibels(root, ClipCrop(size=[40, 56], flip=True)).items()
        if value < 20
    } == {}


@settings(max_examples=4)
@given(
    st.integers(0, 99), st.sampled_from([None, 31]), st.sampled_from([ClipCrop(size=30, flip=True), Pad(size=[48, 64])])
)
def test_the_cache_changes_no_byte(tmp_path_factory, seed, short_side, collate):
    for root in (AWKWARD, CAMERAS):
        cache = Cache(dir=tmp_path_factory.getbasetemp() / "planes")
        plain, cached = (builder(root, "yuv", collate, each, short_side, seed, clips=1) for each in (None, cache))
        for step in range(plain.schedule.steps_per_pass):
            assert plain[step].receipt.clips == cached[step].receipt.clips


def test_the_cache_is_half_the_size_and_whole_frames_are_still_there(videos, tmp_path):
    sizes = {}
    for pixels in ("rgb", "yuv"):
        made = builder(videos, pixels, ClipCrop(), Cache(dir=tmp_path / pixels))
        frames = made.read(0, np.array([3, 20])).data
        assert [frame_number(frame.transpose(2, 0, 1)) for frame in frames] == [3, 20]
        sizes[pixels] = sum(path.stat().st_size for path in tmp_path.glob(f"{pixels}/*.frames1"))
    assert sizes["yuv"] / sizes["rgb"] == pytest.approx(0.5, abs=0.005)


def test_a_run_cannot_change_its_pixels(small):
    train("run", *small, "epochs=1", "data.pixels=yuv", report=True)
    assert "data.pixels was yuv" in refusal("train", *small, "resume=auto", "hydra.run.dir=run")


def test_the_cache_keeps_a_height_that_most_versions_of_pyav_round_down(tmp_path, monkeypatch):
    def frame(*arguments):
        return av.VideoFrame(*arguments)

    frame.from_numpy_buffer = lambda planes, kind: av.VideoFrame.from_numpy_buffer(planes[: len(planes) // 6 * 6], kind)
    monkeypatch.setattr("pipeline.video.planes.av", SimpleNamespace(VideoFrame=frame))
    (tmp_path / "clips").mkdir()
    write(tmp_path / "clips/0.mp4", range(8), width=480, height=270)
    plain, cached = (builder(tmp_path / "clips", "yuv", Pad(), each) for each in (None, Cache(dir=tmp_path / "cache")))
    assert plain[0].receipt.clips == cached[0].receipt.clips
