import shutil

import av
import numpy as np
import pytest
from PIL import Image

from pipeline import BadFile, Video
from pipeline.catalog.sources.folder import Videos
from pipeline.video import h264
from tests.helpers import AWKWARD, plain_decode
from tests.video.making import CAMERAS, numbered, numbers, write

# A display matrix (a, b, c, d) shows the pixel (x, y) at (a x + c y, b x + d y).
MATRICES = [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)] + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)]


@pytest.mark.parametrize("matrix", MATRICES)
def test_every_turn_and_mirror_is_shown_as_its_matrix_says(matrix):
    (a, b, c, d), (y, x) = matrix, np.mgrid[:64, :96]
    across, down = a * x + c * y, b * x + d * y
    expected = np.zeros((np.ptp(down) + 1, np.ptp(across) + 1, 3))
    expected[down - down.min(), across - across.min()] = numbered(5)
    assert np.abs(Video(write("a.mov", range(6), matrix=matrix)).read([5])[0] - expected).mean() < 3


def test_a_front_camera_is_mirrored_and_not_upside_down():
    drawn = list(range(5, 25))
    assert numbers(Video(CAMERAS / "mirrored.mov").read(range(20))[:, :, ::-1]) == drawn
    assert numbers(Video(CAMERAS / "mirrored_portrait.mov").read(range(20)).swapaxes(1, 2)) == drawn


def test_two_fields_are_one_frame():
    video, truth = Video(CAMERAS / "fields.mp4"), plain_decode(CAMERAS / "fields.mp4")
    assert video.times == pytest.approx(np.arange(36) / 25)
    assert np.array_equal([video.read([number])[0] for number in range(36)], truth)


@pytest.mark.parametrize("interlaced", [0, 1])
@pytest.mark.parametrize("params", ["cqm=jvt", "cqm4=" + ",".join(map(str, range(5, 21))), "bframes=0", "cabac=0"])
def test_whole_frames_are_not_taken_for_fields(interlaced, params):
    video = Video(write("a.mp4", range(20), options={"x264-params": f"interlaced={interlaced}:{params}"}))
    with av.open("a.mp4") as container:
        sps = h264.header_sps(container.streams.video[0].codec_context.extradata)
    assert (h264.field_flag_offset(sps) is not None) == interlaced
    assert (len(video), "pts" in video.index.details, video.index.corrections) == (20, True, [])


def test_a_colour_matrix_that_cannot_be_converted_is_refused_when_indexed():
    with pytest.raises(BadFile, match="colour matrix"):
        Video(CAMERAS / "ycgco.mp4")


@pytest.mark.parametrize(
    ("name", "muxer"),
    [
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mp4", {"movflags": "frag_keyframe"}),
        ("a.mkv", {"live": "1", "cluster_time_limit": "200"}),
    ],
)
def test_a_recording_that_was_cut_off_gives_its_whole_frames(name, muxer, tmp_path):
    data = write(tmp_path / name, range(40), muxer=muxer, max_b_frames=0).read_bytes()
    with av.open(name) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    for whole in (14, 25, 39):
        (tmp_path / name).write_bytes(data[: packets[whole][0] + packets[whole][1] // 2])
        video = Video(name)
        assert numbers(video.read(range(len(video)))) == list(range(whole))


def test_a_recording_that_was_cut_off_in_a_fragments_header_gives_the_fragments_before(tmp_path):
    muxer = {"movflags": "frag_keyframe+empty_moov"}
    data = write(tmp_path / "a,:1.mp4", range(40), muxer=muxer, options={"x264-params": "scenecut=0"}).read_bytes()
    for cut in range(-2, 120, 7):
        (tmp_path / "a,:1.mp4").write_bytes(data[: data.rindex(b"moof") + cut])
        video = Video("a,:1.mp4")
        assert numbers(video.read(range(30, len(video)))) == list(range(30, 36))


@pytest.mark.parametrize(
    ("name", "codec", "settings"),
    [
        ("a.HEVC", "libx265", {"format": "hevc", "options": {"x265-params": "log-level=none:pools=none"}}),
        ("a.mjpeg", "mjpeg", {"pix_fmt": "yuvj420p"}),
        ("a.apng", "apng", {"pix_fmt": "rgb24"}),
        ("a.y4m", "rawvideo", {}),
        ("a.ivf", "libvpx", {}),
        ("a.nut", "mpeg4", {}),
        ("a.rm", "rv20", {}),
        ("a.wtv", "mpeg2video", {}),
        ("a.mod", "mpeg2video", {"format": "vob"}),
    ],
)
def test_other_kinds_of_file_are_found_and_read(name, codec, settings, tmp_path):
    video = Video(write(name, range(30), codec, **settings))
    assert numbers(video.read([3, 17, 29])) == [3, 17, 29]
    assert Videos(root=tmp_path).load(["all"])["all"].lengths.tolist() == [30]


def test_jpeg_pictures_end_to_end_are_a_video_and_one_alone_is_not(tmp_path):
    with open("a.mjpeg", "wb") as file:
        for number in range(20):
            Image.fromarray(numbered(number, 480, 640)).save(file, "JPEG")
    assert numbers(Video("a.mjpeg").read([3, 19])) == [3, 19]
    Image.fromarray(numbered(0)).save("a.mp4", "JPEG")
    with pytest.raises(BadFile, match="not a video"):
        Video("a.mp4")


def test_no_class_vanishes_for_its_kind_of_file(tmp_path):
    for name in ("raw.h264", "animation.gif", "webcam.asf"):
        (folder := tmp_path / name.partition(".")[0]).mkdir()
        shutil.copy(CAMERAS / name, folder)
    assert Videos(root=tmp_path).load(["all"])["all"].labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "codec", "settings"),
    [
        ("a.avi", "mpeg4", {"max_b_frames": 2}),
        ("a.avi", "libx264", {}),
        ("a.webm", "libvpx", {}),
        ("a.mov", "mpeg4", {}),
    ],
)
def test_a_long_file_is_not_opened_for_each_entry_point(name, codec, settings, monkeypatch):
    write(name, range(800), codec, **settings)
    truth, openings, open_file = plain_decode(name), [], av.open
    monkeypatch.setattr(av, "open", lambda *given, **named: openings.append(1) or open_file(*given, **named))
    video = Video(name)
    assert len(openings) < 20 < 50 < len(video.index.details["entries"])
    for number in range(0, len(truth), 11):
        assert np.array_equal(video.read([number])[0], truth[number])


def test_files_that_were_read_rightly_name_no_correction():
    names = ["base.mp4", "rot90.mp4", "offset.ts", "xvid_packed.avi", "opengop.mp4", "vp8.webm", "editlist.mp4"]
    assert not any(Video(AWKWARD / name).index.corrections for name in names)
