"""Files that stay open between reads must change nothing but the time."""

import os
import random
import shutil

import av
import numpy as np
import psutil
import pytest

from pipeline import BadFile, Video
from pipeline.video import VideoReader
from pipeline.video.opened import MOST_OPEN, close_idle
from tests.helpers import AWKWARD, exit_code, forked, plain_decode
from tests.video.making import CAMERAS, numbers, write

READER = VideoReader()


@pytest.fixture(autouse=True)
def nothing_open():
    close_idle()
    yield
    close_idle()


def read(path, index, frames):
    try:
        return np.array(READER.read(path, index, np.array(frames)).data)
    except BadFile as error:
        return error.reason


def open_videos():
    return [file.path for file in psutil.Process().open_files() if file.path.endswith(".mp4")]


def with_flipped_bits(path, seed):
    data, draw = bytearray(path.read_bytes()), random.Random(seed)
    with av.open(path) as container:
        places = [(packet.pos, packet.size) for packet in container.demux() if packet.size][9:]
    for begin, size in draw.sample(places, 6):
        data[begin + draw.randrange(size // 2, size)] ^= 0xFF
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("codec", ["libx264", "libx265", "libsvtav1", "libvpx-vp9", "mjpeg"])
def test_a_read_gives_what_it_would_as_the_first_even_after_damage(codec, tmp_path):
    if codec == "mjpeg":
        path = CAMERAS / "flipped_bits.mov"
    else:
        path = with_flipped_bits(write(tmp_path / "a.mp4", range(48), codec), seed=0)
    index, draw = READER.index(path), random.Random(0)
    wanted = [sorted(draw.sample(range(index.length), draw.randint(1, 3))) for _ in range(60)]
    in_turn = [read(path, index, frames) for frames in wanted]
    assert "pts" in index.details and any(isinstance(each, np.ndarray) for each in in_turn)
    for frames, found in zip(wanted, in_turn):
        close_idle()
        assert np.array_equal(read(path, index, frames), found)


def test_a_file_is_opened_once_and_again_after_damage(monkeypatch):
    path, openings, open_file = AWKWARD / "damaged_middle.mp4", [], av.open
    index = READER.index(path)
    damaged = next(frame for frame in range(index.length) if isinstance(read(path, index, [frame]), str))
    monkeypatch.setattr(av, "open", lambda *given, **named: openings.append(1) or open_file(*given, **named))
    counts = []
    for frame in (1, 0, 2, damaged, 0, 1):
        read(path, index, [frame])
        counts.append(len(openings))
    assert counts == [1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("replace", [os.replace, shutil.copyfile])
def test_another_file_in_its_place_is_read_anew(replace, tmp_path):
    path = write(tmp_path / "a.mp4", range(30))
    assert numbers(read(path, READER.index(path), [20])) == [20]
    replace(write(tmp_path / "b.mp4", range(40), width=192, gop_size=7), path)
    assert np.array_equal(read(path, READER.index(path), [20, 35]), plain_decode(path)[[20, 35]])


def test_only_a_few_stay_open_and_none_for_a_video_object(tmp_path):
    index = READER.index(write(tmp_path / "a.mp4", range(3)))
    for number in range(MOST_OPEN + 3):
        read(shutil.copy(tmp_path / "a.mp4", tmp_path / f"{number}.mp4"), index, [1])
    assert sorted(open_videos()) == sorted(str(tmp_path / f"{number + 3}.mp4") for number in range(MOST_OPEN))
    Video("a.mp4").read([1])
    assert not open_videos()


@pytest.mark.parametrize("flags", ["dash", "frag_keyframe"])
def test_a_fragmented_file_does_not_stay_open(flags, tmp_path):
    """What its reader has learnt of a damaged fragment would change later reads."""
    path = write(tmp_path / "a.mp4", range(48), muxer={"movflags": flags})
    assert numbers(read(path, READER.index(path), [30])) == [30]
    assert not open_videos()


def test_a_forked_process_opens_its_own(tmp_path):
    path = write(tmp_path / "a.mp4", range(48))
    index = READER.index(path)
    read(path, index, [0])

    def child():
        assert not open_videos()
        assert numbers(read(path, index, [40])) == [40]

    assert exit_code(forked(child)) == 0
    assert open_videos() == [str(path)]
    assert numbers(read(path, index, [13])) == [13]
