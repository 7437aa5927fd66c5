import errno
import shutil
import time
import tracemalloc
from unittest.mock import patch

import pytest

from pipeline import UserError
from pipeline.catalog.sources.folder import Videos
from pipeline.errors import TransientError
from pipeline.video import VideoReader
from tests.helpers import AWKWARD, exit_code, forked, snapshot


@pytest.fixture
def indexed(monkeypatch):
    paths, index = [], VideoReader.index
    monkeypatch.setattr(VideoReader, "index", lambda self, path: paths.append(path) or index(self, path))
    return paths


def test_only_changed_files_are_indexed_again_and_the_dataset_is_not_written_to(own_videos, indexed):
    before = snapshot(own_videos)
    Videos(root=own_videos, index_workers=0).load()
    assert (len(indexed), snapshot(own_videos)) == (12, before)
    shutil.copy(AWKWARD / "one_frame.mp4", own_videos / "down/000.mp4")
    catalog = Videos(root=own_videos, index_workers=0, short_side=32).load(["all"])["all"]
    assert (indexed[12:], catalog.lengths[0]) == ([own_videos / "down/000.mp4"], 1)


def test_an_interrupted_index_goes_on(own_videos, tmp_path, indexed):
    source = Videos(root=own_videos, index_workers=0, index_dir=tmp_path / "store")
    lengths = source.load(["all"])["all"].lengths.tolist()
    (part,) = tmp_path.glob("store/*/*.jsonl")
    part.write_bytes(b"\n".join(part.read_bytes().split(b"\n")[:9])[:-20])  # a header, 7 lines and a torn one
    assert source.load(["all"])["all"].lengths.tolist() == lengths
    assert len(indexed) == 12 + 5


def test_jobs_can_index_at_the_same_time(own_videos, indexed):
    assert [exit_code(job) for job in [forked(Videos(root=own_videos).load) for _ in range(3)]] == [0, 0, 0]
    assert len(Videos(root=own_videos, index_workers=0).load(["all"])["all"]) == 12
    assert not indexed


def test_a_stuck_file_times_out_and_is_named(own_videos, monkeypatch):
    monkeypatch.setattr(VideoReader, "index", lambda self, path: time.sleep(600))
    with pytest.raises(UserError, match=r"down/000\.mp4: reading took over 0\.2 s.*data\.timeout"):
        Videos(root=own_videos, timeout=0.2, index_workers=2).load()


def test_a_line_with_a_changed_digit_is_not_believed(own_videos, tmp_path, indexed):
    source = Videos(root=own_videos, index_workers=0, index_dir=tmp_path / "store")
    lengths = source.load(["all"])["all"].lengths.tolist()
    (part,) = tmp_path.glob("store/*/*.jsonl")
    part.write_bytes(part.read_bytes().replace(b'",[%d,' % lengths[0], b'",[%d,' % (lengths[0] - 1), 1))
    assert source.load(["all"])["all"].lengths.tolist() == lengths
    assert indexed[12:] == [own_videos / "down/000.mp4"]


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EMFILE, "Too many open files")])
@pytest.mark.parametrize("place", ["pipeline.video.VideoReader.index", "pipeline.records.file_fingerprint"])
def test_a_shortage_is_no_verdict(own_videos, error, place):
    source = Videos(root=own_videos, index_workers=0)
    with patch(place, side_effect=error), pytest.raises(TransientError, match=r"000\.mp4 cannot be read just now"):
        source.load()
    assert source.load().excluded == []


def test_a_files_index_takes_little_memory_while_the_data_is_loaded(own_videos):
    source, reader = Videos(root=own_videos, index_workers=0), VideoReader()
    paths = reader.find(own_videos)
    first = source.index_files(own_videos, reader, paths)
    tracemalloc.start()
    again = source.index_files(own_videos, reader, paths)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert again == first and held < 2000 * len(paths)
