import shutil

import numpy as np
import pytest

from pipeline import Video
from tests.helpers import AWKWARD, clipline, plain_decode, refusal, snapshot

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


def test_a_bad_file_is_named_and_the_rest_is_done(source, tmp_path):
    shutil.copy(AWKWARD / "audio_only.mp4", source)
    assert "audio_only.mp4: no video stream" in refusal("prepare", source, "copy")
    assert len(list(tmp_path.glob("copy/*/[a-z]*.*"))) >= len(NAMES)


def test_nothing_of_the_users_is_overwritten(source, tmp_path):
    assert "inside" in refusal("prepare", source, source / "small")
    other = shutil.copytree(source, tmp_path / "other")
    assert "did not write it" in refusal("prepare", source, other)
    assert "--crf=99" in refusal("prepare", source, "copy", "--crf", 99)
