import ctypes
import platform
import shutil

import numpy as np
import pytest
from PIL import Image

from pipeline import Video
from pipeline.catalog.items import segment_frames
from pipeline.common.clock import end_time
from pipeline.images.prepare import PrepareFrames
from pipeline.records import Entry
from pipeline.video.prepare import Prepare
from tests.helpers import AWKWARD, clipline, plain_decode, refusal, snapshot
from tests.video.making import CAMERAS, numbered, numbers, write

NAMES = ["rot90.mp4", "vfr.mp4", "h264_bframes.avi", "editlist.mp4", "bt709_full.mp4", "one_frame.mp4", "vp8.webm"]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source/a class").mkdir(parents=True)
    for name in NAMES:
        shutil.copy(AWKWARD / name, tmp_path / "source/a class")
    return tmp_path / "source"


def test_the_copy_has_the_same_names_frames_and_times(source, tmp_path, capsys):
    before = snapshot(source)
    clipline("prepare", source, "copy", "--crf", 10)
    assert "PSNR" in capsys.readouterr().out
    assert snapshot(source) == before
    for name in NAMES:
        original, copy = source / "a class" / name, tmp_path / "copy/a class" / name
        assert np.abs(plain_decode(copy).astype(int) - plain_decode(original)).mean() < 2
        assert Video(copy).times == pytest.approx(Video(original).times, abs=1e-3)


def test_a_second_run_does_only_what_is_missing_or_changed(source, tmp_path, capsys):
    clipline("prepare", source, "copy", "--short-side", 24)
    (tmp_path / "copy/a class/vfr.mp4").unlink()
    shutil.copy(AWKWARD / "base.mp4", source / "a class/rot90.mp4")
    clipline("prepare", source, "copy", "--short-side", 24)
    assert "7 videos (5 done before)" in capsys.readouterr().out
    assert plain_decode(tmp_path / "copy/a class/rot90.mp4").shape == (50, 24, 32, 3)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can fill new memory with a chosen byte")
@pytest.mark.parametrize("kind", [Prepare, PrepareFrames])
def test_a_copy_does_not_depend_on_what_its_process_did_before(kind, videos, tmp_path):
    """Which files a worker had before decides what its new memory holds. The fault shows only with AVX-512."""
    (tmp_path / "source/frames").mkdir(parents=True)
    shutil.copy(videos / "up/000.mp4", "source")
    for number, frame in enumerate(plain_decode("source/000.mp4")):
        Image.fromarray(frame).save(f"source/frames/{number}.png")
    mallopt, m_perturb, copies = ctypes.CDLL(None).mallopt, -6, set()
    try:
        for byte in (1, 128, 255):
            mallopt(m_perturb, byte)
            kind(source="source", destination=f"copy{byte}", workers=0).run()
            copies |= {path.read_bytes() for path in tmp_path.glob(f"copy{byte}/*.mp4")}
    finally:
        mallopt(m_perturb, 0)
    assert len(copies) == 1


def test_a_bad_file_is_named_and_the_rest_is_done(source, tmp_path):
    shutil.copy(AWKWARD / "audio_only.mp4", source)
    assert "audio_only.mp4: no video stream" in refusal("prepare", source, "copy")
    assert len(list(tmp_path.glob("copy/*/[a-z]*.*"))) >= len(NAMES)


def test_nothing_of_the_users_is_overwritten(source, tmp_path):
    assert "inside" in refusal("prepare", source, source / "small")
    other = shutil.copytree(source, tmp_path / "other")
    assert "is not a copy that prepare made" in refusal("prepare", source, other)
    assert "--crf=99" in refusal("prepare", source, "copy", "--crf", 99)


def test_names_that_end_alike_keep_their_own_videos(tmp_path):
    (tmp_path / "source").mkdir()
    names = {f"{length}{'x' * 120}.mp4": length for length in range(100, 106)}
    for name, length in names.items():
        write(tmp_path / "source" / name, range(length))
    clipline("prepare", "source", "copy", "--workers", 2)
    assert {name: len(Video(tmp_path / "copy" / name)) for name in names} == names


def test_copies_of_camera_files_play_as_their_sources_do(tmp_path):
    results = Prepare(source=CAMERAS, destination=tmp_path / "copy", workers=0).run()
    failed = [each.path for each in results if each.failure]
    assert failed == ["flipped_bits.avi", "flipped_bits.mov", "flipped_bits.ts", "ycgco.mp4"]
    for name in [each.path for each in results if not each.failure]:
        source, copy = Video(CAMERAS / name), Video(tmp_path / "copy" / name)
        assert copy.times == pytest.approx(source.times, abs=1e-3)
        assert end_time(copy.index) == pytest.approx(end_time(source.index), abs=1e-3)
        assert np.median(np.abs(copy.read([5, 19]).astype(int) - source.read([5, 19]))) < 12  # the GIF is dithered


@pytest.mark.parametrize("length", [5, 6, 7, 8])
def test_a_last_frame_that_stays_on_screen_stays_in_the_copy(length, tmp_path):
    (tmp_path / "source").mkdir()
    pictures = [Image.fromarray(numbered(number)) for number in range(length)]
    pictures[0].save("source/a.gif", save_all=True, append_images=pictures[1:], duration=[100] * (length - 1) + [9000])
    clipline("prepare", "source", "copy")
    for video in (Video("source/a.gif"), Video("copy/a.gif")):
        assert end_time(video.index) == pytest.approx(length / 10 + 8.9)
        assert numbers(video.read(segment_frames(Entry("", start=4, end=6), video.index))) == [length - 1]
