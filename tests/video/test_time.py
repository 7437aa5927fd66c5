import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pipeline import Video
from pipeline.catalog.items import segment_frames
from pipeline.common.clock import end_time, overrun
from pipeline.records import Entry, FileIndex
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.segments import Segments
from pipeline.sampling.clips.variable import Variable
from tests.helpers import AWKWARD, made_up_catalog, refusal
from tests.video.making import CAMERAS, numbers, write

EXPECTED = json.loads(CAMERAS.with_suffix(".json").read_text())
uneven_times = st.lists(st.sampled_from([20, 40, 40, 70, 5000]), min_size=1, max_size=30).map(
    lambda steps: (np.cumsum([0, *steps]) / 1000).tolist()
)


def shown(video, start, end):
    return numbers(video.read(segment_frames(Entry("", start=start, end=end), video.index)))


@pytest.mark.parametrize(
    "name", [name for name, facts in EXPECTED.items() if "frames" in facts and "ycgco" not in name]
)
def test_a_camera_file_gives_what_a_player_shows(name):
    video, facts = Video(CAMERAS / name), EXPECTED[name]
    found = {"frames": len(video), "fps": video.fps, "height": video.height, "width": video.width}
    for key in found.keys() & facts.keys():
        assert found[key] == pytest.approx(facts[key])
    for span, (first, last) in facts.get("segments", {}).items():
        assert shown(video, *map(float, span.split("-"))) == list(range(first, last + 1))
    for time, number in facts.get("shows_at", {}).items():
        assert shown(video, float(time), float(time) + 0.01) == [number]
        assert numbers(video.read([video.times.searchsorted(float(time), "right") - 1])) == [number]
    if not name.startswith(("fields", "flipped", "mirrored", "still")):
        assert numbers(video.read(range(len(video)))) == list(range(len(video)))


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [
        ("a.mp4", "libx264", "aac"),
        ("a.mkv", "libx264", "aac"),
        ("a.webm", "libvpx-vp9", "libopus"),
        ("a.ts", "libx264", "mp2"),
        ("a.mpg", "mpeg2video", "mp2"),
        ("a.flv", "flv", "aac"),
    ],
)
@pytest.mark.parametrize("delay", [0, 30])
def test_the_clock_starts_with_the_sound(name, codec, sound, delay):
    video = Video(write(name, range(delay, delay + 50), codec, sound=sound))
    assert video.times[0] == pytest.approx(delay / 25, abs=0.025)  # the sound's encoder starts a little early
    assert shown(video, delay / 25 + 1, delay / 25 + 1.2) == [25, 26, 27, 28, 29]


@pytest.mark.parametrize("name", ["offset.ts", "editlist.mp4", "h264_bframes.avi", "xvid_packed.avi"])
def test_a_picture_without_sound_starts_at_zero(name):
    assert Video(AWKWARD / name).times[0] == 0


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.mpg", "mpeg2video")])
@pytest.mark.parametrize("clocks", [(0, 0, 0), (5000, 10, 90_000)])
def test_joined_recordings_play_one_after_another(name, codec, clocks, tmp_path):
    parts = [write(tmp_path / name, range(clock, clock + 25), codec).read_bytes() for clock in clocks]
    (tmp_path / name).write_bytes(b"".join(parts))
    video = Video(name)
    assert video.times == pytest.approx(np.arange(75) / 25)
    assert shown(video, 2.2, 2.4) == [5, 6, 7, 8, 9]


@pytest.mark.parametrize(("name", "gap"), [("a.ts", 4), ("a.mkv", 3600), ("a.mp4", 3600)])
def test_a_pause_is_kept_where_players_keep_it(name, gap):
    video = Video(write(name, [*range(10), *range(25 * gap, 25 * gap + 10)]))
    assert shown(video, gap - 1, gap + 0.08) == [9, 10, 11]
    assert end_time(video.index) == pytest.approx(gap + 0.4)


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.m1v", "mpeg1video"), ("a.m2v", "mpeg2video")])
def test_a_raw_stream_has_its_own_rate(name, codec):
    assert Video(write(name, range(30), codec, rate=50)).times == pytest.approx(np.arange(30) / 50)


@given(uneven_times, st.integers(0, 9000), st.integers(1, 9000), st.sampled_from([0, 1.2]))
def test_a_segment_holds_the_frames_that_are_on_screen_during_it(times, start, length, late):
    index = FileIndex(len(times), {"last_frame_seconds": 3}, 10.0, times, late)
    start, end = start / 100 + 0.005, (start + length) / 100 + 0.005
    spans = zip(times, [*times[1:], times[-1] + 3])
    visible = [number for number, (comes, goes) in enumerate(spans) if comes + late < end and goes + late > start]
    assert list(segment_frames(Entry("", start=start, end=end), index)) == visible


def test_an_even_segment_begins_with_the_first_frame_that_appears_in_it():
    assert segment_frames(Entry("", start=1.02, end=2.02), FileIndex(100, {}, 25.0)) == range(26, 51)


@pytest.mark.parametrize(("end", "over"), [(None, 0), (7.2, 0), (7.9, 0), (150, 142.8)])
def test_an_end_far_past_the_file_is_measured(end, over):
    assert overrun(Entry("", start=0, end=end), Video(CAMERAS / "late_picture.mp4").index) == pytest.approx(over)


@given(uneven_times, st.sampled_from([1, 4, 10]))
def test_a_clip_by_fps_shows_what_is_on_screen(times, fps):
    catalog = made_up_catalog([len(times)], rate=(len(times) - 1) / times[-1], times=times)
    clip = Dense(frames=4, fps=fps)
    for start in range(clip.start_counts(catalog)[0]):
        wanted = [times[start] + frame / fps for frame in range(4)]
        expected = [max(number for number, time in enumerate(times) if time <= each + 1e-6) for each in wanted]
        assert clip.offsets(catalog, np.array([0]), np.array([start]), 0, 0).tolist() == [expected]


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (Dense, "fps", 1e30),
        (Dense, "stride", 2**63),
        (Variable, "max_frames", 10**12),
        (Variable, "stride", 2**63),
        (Segments, "frames", 10**12),
    ],
)
def test_an_absurd_clip_is_refused(kind, key, value):
    with pytest.raises(ValidationError, match=f"{key}\n.*less than or equal"):
        kind(**{key: value})


@pytest.mark.parametrize("setting", ["clip.fps=1e-30", "clip.frames=1000000000000"])
def test_an_absurd_clip_gets_a_short_message(setting):
    assert f"{setting}: input should be" in refusal("check", setting)
