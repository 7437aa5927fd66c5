import ctypes
import json
import random
import shutil

import av
import numpy as np
import pytest

from pipeline import BadFile, Video
from pipeline.video.encode import write_video
from pipeline.video.synthetic import frame_number
from tests.helpers import AWKWARD, exit_code, forked, plain_decode

EXPECTED = json.loads(AWKWARD.with_suffix(".json").read_text())
DAMAGED = {"streamio_weird_aspect.small.mpg": [34]}  # FFmpeg flags it


def assert_exact(path, expected, reads):
    video, truth, rng = Video(path), plain_decode(path), random.Random(0)
    assert {"frames": len(video), "height": video.height, "width": video.width} == expected
    sound = [number for number in range(len(video)) if number not in DAMAGED.get(path.name, ())]
    assert np.array_equal(video.read(sound), truth[sound])
    for _ in range(reads):
        clip = sound[rng.randrange(len(sound)) :: rng.randint(1, 5)][: rng.randint(1, 8)]
        for frames in (list(clip), rng.choices(sound, k=3)):
            assert np.array_equal(video.read(frames), truth[frames]), (path.name, frames)


@pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if "frames" in facts])
@pytest.mark.slow
def test_random_reads_equal_a_front_to_back_decode(name):
    assert_exact(AWKWARD / name, EXPECTED[name], reads=25)


@pytest.mark.slow
def test_random_reads_of_real_files_equal_a_front_to_back_decode(real_data):
    for name, expected in json.loads((real_data / "real.json").read_text()).items():
        assert_exact(real_data / "real" / name, expected, reads=2)


@pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if "unusable" in facts])
def test_an_unusable_file_is_refused_with_its_reason(name):
    with pytest.raises(BadFile, match=EXPECTED[name]["unusable"]):
        Video(AWKWARD / name)


@pytest.mark.parametrize("name", ["base.mp4", "editlist.mp4", "vfr.mp4", "rot90.mp4", "av1.mp4"])
def test_ordinary_files_are_indexed_without_decoding_them(name):
    assert "pts" in Video(AWKWARD / name).index.details


def test_frames_carry_their_own_numbers(videos):
    video = Video(videos / "up/000.mp4")
    frames = [30, 0, 17, 17, len(video) - 1]
    assert [frame_number(pixels.transpose(2, 0, 1)) for pixels in video.read(frames)] == frames


def test_colours_follow_the_streams_matrix_and_range():
    with av.open(AWKWARD / "bt709_full.mp4") as container:
        planes = next(container.decode(video=0)).planes
        y, u, v = (np.frombuffer(p, np.uint8).reshape(p.height, -1)[:, : p.width].astype(float) for p in planes)
    u, v = (np.kron(each - 128, np.ones((2, 2))) for each in (u, v))
    by_hand = np.dstack([y + 1.5748 * v, y - 0.1873 * u - 0.4681 * v, y + 1.8556 * u]).clip(0, 255)
    assert np.abs(Video(AWKWARD / "bt709_full.mp4").read([0])[0] - by_hand).mean() < 1.5


def test_times_are_the_true_ones(tmp_path):
    times = [0, 0.04, 0.08, 0.5, 0.6, 1.5]
    write_video(tmp_path / "a.mp4", np.zeros((6, 16, 16, 3), np.uint8), times)
    assert Video(tmp_path / "a.mp4").times == pytest.approx(times)


def test_short_side_is_a_cap_on_the_upright_frame():
    assert Video(AWKWARD / "rot90.mp4", short_side=24).read([0]).shape == (1, 32, 24, 3)
    assert Video(AWKWARD / "rot90.mp4", short_side=500).read([0]).shape == (1, 64, 48, 3)


def test_a_frame_past_the_end_is_an_error():
    with pytest.raises(IndexError, match="no frame 50"):
        Video(AWKWARD / "base.mp4").read([50])


def test_a_process_forked_after_a_read_can_read():
    video = Video(AWKWARD / "base.mp4")
    video.read([0])
    assert exit_code(forked(video.read, [3, 40]), 30) == 0


@pytest.mark.parametrize("name", ["cam1:12.mp4", "a [1] *%d?.mp4", "vidéo 動画.MP4"])
def test_a_name_is_only_a_name(name):
    shutil.copy(AWKWARD / "base.mp4", name)
    assert len(Video(name)) == 50


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_video_cannot_open_another_file(text, tmp_path):
    shutil.copy(AWKWARD / "offset.ts", "other.ts")
    (tmp_path / "playlist.mp4").write_text(text)
    with pytest.raises(BadFile, match="not a video"):
        Video("playlist.mp4")


def test_oversized_frames_are_refused(tmp_path):
    (tmp_path / "huge.mp4").write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1 C420\nFRAME\n" + bytes(100))
    with pytest.raises(BadFile, match="over the limit"):
        Video("huge.mp4")


def test_too_many_frames_are_refused(monkeypatch):
    monkeypatch.setattr("pipeline.video.index.MAX_FRAMES", 20)
    with pytest.raises(BadFile, match="limit"):
        Video(AWKWARD / "base.mp4")


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc's count of allocated bytes")
@pytest.mark.parametrize("name", ["base.mp4", "xvid_packed.avi"])
@pytest.mark.slow
def test_reading_leaks_no_memory(name):
    class Usage(ctypes.Structure):
        _fields_ = [("others", ctypes.c_size_t * 7), ("allocated", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2)]

    usage, video, allocated = ctypes.CDLL(None).mallinfo2, Video(AWKWARD / name), []
    usage.restype = Usage
    for _ in range(3):
        for _ in range(300):
            video.read([2, 30])
        allocated.append(usage().allocated)
    assert min(np.diff(allocated)) < 300 * 60  # an unclosed demuxer costs 150 bytes
