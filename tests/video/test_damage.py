import errno
import resource
from contextlib import suppress

import av
import numpy as np
import psutil
import pytest

from pipeline import BadFile, Video
from pipeline.errors import TransientError
from tests.helpers import AWKWARD, exit_code, forked, plain_decode
from tests.video.making import CAMERAS, numbers, write


def read_or_none(video, frames):
    try:
        return video.read(frames)
    except BadFile:
        return None


def refused(video):
    return [number for number in range(len(video)) if read_or_none(video, [number]) is None]


def test_flagged_frames_and_those_built_on_them_are_refused():
    video = Video(CAMERAS / "flipped_bits.avi")
    assert refused(video) == [7, 8, 9, 10, 11, 20]  # 12 is a keyframe, and 20 a B-frame
    assert np.array_equal(video.read(range(21, 48)), plain_decode(video.path)[21:])


def test_a_damaged_transport_stream_gives_its_sound_frames():
    video = Video(CAMERAS / "flipped_bits.ts")
    assert {11, 16} <= set(refused(video)) <= set(range(11, 40))
    with pytest.raises(BadFile, match=r"flipped_bits\.ts: a frame is damaged"):
        video.read([10, 11])


@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mpeg2video"), ("a.ts", "mpeg2video"), ("a.avi", "mpeg4")])
def test_no_frame_that_flagged_damage_changed_is_delivered(name, codec, tmp_path):
    path = write(tmp_path / name, range(48), codec, max_b_frames=2)
    truth, data = plain_decode(path), bytearray(path.read_bytes())
    with av.open(name) as container:
        keyframe = [bytes(packet) for packet in container.demux() if packet.is_keyframe][1]
    at = data.index(keyframe[90:120])
    data[at : at + 30] = bytes(30)
    path.write_bytes(data)
    video = Video(path)
    sound = sorted(set(range(len(video))) - set(refused(video)))
    assert 24 < len(sound) < 48
    assert np.array_equal(video.read(sound), truth[sound])


def test_a_motion_jpeg_frame_does_not_depend_on_what_else_is_read():
    video = Video(CAMERAS / "flipped_bits.mov")
    assert refused(video) == [35, 46]
    sound = [number for number in range(48) if number not in (35, 46)]
    assert np.array_equal(video.read(sound), [video.read([number])[0] for number in sound])
    assert read_or_none(video, range(30, 40)) is None


@pytest.mark.parametrize("pixels", ["yuvj420p", "yuvj422p", "yuvj444p"])
def test_sound_motion_jpeg_equals_a_plain_decode(pixels):
    video = Video(write("a.mov", range(10), "mjpeg", pix_fmt=pixels))
    assert np.array_equal(video.read(range(10)), plain_decode("a.mov"))
    assert numbers(video.read([7])) == [7]


@pytest.mark.parametrize("number", [errno.ENOMEM, errno.EMFILE, errno.EIO, errno.ESTALE, errno.EAGAIN])
@pytest.mark.parametrize("name", ["base.mp4", "sar_container.mkv", "xvid_packed.avi"])
@pytest.mark.parametrize("place", ["av.open", "pipeline.video.{}.demux"])
def test_passing_trouble_is_no_verdict_on_the_file(number, name, place, monkeypatch):
    video = Video(AWKWARD / name)
    place = place.format("decode" if name.endswith(".avi") else "opened")
    monkeypatch.setattr(place, lambda *given, **named: av.error.err_check(-number))
    with pytest.raises(TransientError, match=name):
        video.read([30])
    if place == "av.open" or name.endswith(".avi"):
        with pytest.raises(TransientError):
            Video(AWKWARD / name)


@pytest.mark.parametrize("limit", [resource.RLIMIT_NOFILE, resource.RLIMIT_AS])
def test_a_real_shortage_is_passing_trouble(limit):
    video = Video(write("a.mp4", range(1), width=6000, height=6000, options={"preset": "ultrafast"}))

    def read():
        room = psutil.Process().memory_info().vms + 2**20 if limit == resource.RLIMIT_AS else 0
        resource.setrlimit(limit, (room, resource.getrlimit(limit)[1]))
        hoard = []
        with suppress(MemoryError):
            while limit == resource.RLIMIT_AS:  # what earlier tests have freed
                hoard.append(np.empty(2**24, np.uint8))
        with pytest.raises(TransientError):
            video.read([0] * 8)

    assert exit_code(forked(read)) == 0


def test_a_files_own_fault_is_not_taken_for_the_machines(tmp_path):
    (tmp_path / "a.mkv").write_bytes((AWKWARD / "sar_container.mkv").read_bytes()[:300])
    with pytest.raises(BadFile, match="truncated"):
        Video("a.mkv")
    data = bytearray(write(tmp_path / "a.ivf", range(3), "libvpx").read_bytes())
    data[32:36] = b"\x10\x00\x00\x80"  # the first frame's size
    (tmp_path / "a.ivf").write_bytes(data)
    with pytest.raises(BadFile):
        Video("a.ivf")
