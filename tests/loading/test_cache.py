import os
import resource
import shutil
import signal
import time
from collections import Counter

import numpy as np
import pytest

from pipeline.catalog.sources.folder import Videos
from pipeline.loading.cache.base import Cache
from pipeline.loading.cache.entry import CacheEntry
from pipeline.video import VideoReader
from tests.helpers import clipline, exit_code, forked, plain_decode, summary, train

FRAMES = np.array([0, 7, 30])


@pytest.fixture
def cache(tmp_path):
    return Cache(dir=tmp_path / "cache")


def read_all(cache, root):
    """Reads every video through the cache, holds the pixels against a plain decode, and returns the counts."""
    catalog, counts = Videos(root=root).load(["all"])["all"], Counter()
    for item in range(len(catalog)):
        frames = cache.read(catalog, item, FRAMES)
        assert np.array_equal(frames.data, plain_decode(root / catalog.path(item))[FRAMES])
        counts.update(frames.counts)
    return counts


@pytest.mark.slow
def test_each_video_is_decoded_once_for_all_workers_and_runs(small, plain_run, tmp_path, monkeypatch):
    def counted(self, path, index, frames, read=VideoReader.read):
        with open(tmp_path / "decodes", "a") as file:
            print(path, file=file)
        return read(self, path, index, frames)

    monkeypatch.setattr(VideoReader, "read", counted)
    options = ["cache=shared", "cache.dir=cache", "loader.num_workers=4", "loader.multiprocessing_context=fork"]
    first, second = (summary(train(name, *small, *options)) for name in ("first", "second"))
    assert list(Counter((tmp_path / "decodes").read_text().split()).values()) == [1] * 12
    assert first["data_digest"] == second["data_digest"] == summary(plain_run)["data_digest"]
    assert (first["cache_misses"], second["cache_misses"]) == (12, 0)
    assert first["cache_bytes_written"] == sum(path.stat().st_size for path in tmp_path.glob("cache/*.frames*"))


def test_it_can_be_filled_ahead(small, videos, cache):
    clipline("cache", *small, f"cache.dir={cache.dir}")
    assert read_all(cache, videos) == {"cache_hits": 12}


def test_the_bound_is_hard_even_for_writers_at_the_same_time(videos, tmp_path):
    cache = Cache(dir=tmp_path / "cache", max_gb=0.004)
    assert [exit_code(job) for job in [forked(read_all, cache, videos) for _ in range(3)]] == [0, 0, 0]
    assert 2e6 < sum(path.stat().st_size for path in cache.dir.iterdir()) <= 4e6
    assert 0 < read_all(cache, videos)["cache_hits"] < 12


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"\0" * 50 + data[50:], lambda data: b""])
def test_a_damaged_entry_is_filled_again(videos, cache, damage):
    read_all(cache, videos)
    entry = min(cache.dir.glob("*.frames*"))
    entry.write_bytes(damage(entry.read_bytes()))
    assert read_all(cache, videos)["cache_misses"] == 1
    assert read_all(cache, videos) == {"cache_hits": 12}


def test_a_changed_source_or_size_is_another_entry(own_videos, cache):
    read_all(cache, own_videos)
    shutil.copyfile(own_videos / "up/001.mp4", own_videos / "down/000.mp4")
    assert read_all(cache, own_videos)["cache_misses"] == 1
    smaller = Videos(root=own_videos, short_side=32).load(["all"])["all"]
    assert cache.read(smaller, 0, FRAMES).data[0].shape == (32, 40, 3)


def test_a_killed_writer_leaves_neither_a_lock_nor_a_wrong_entry(videos, cache):
    def die_while_writing():
        CacheEntry._checksums = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
        read_all(cache, videos)

    assert exit_code(forked(die_while_writing)) == -signal.SIGKILL
    assert list(cache.dir.glob("*.filling"))
    assert read_all(cache, videos)["cache_misses"] == 12
    assert not list(cache.dir.glob("*.filling"))


def test_a_full_disk_only_means_decoding(videos, cache):
    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        assert read_all(cache, videos) == {"cache_misses": 12}

    assert exit_code(forked(without_room)) == 0
    assert cache.recount() == 0


@pytest.mark.slow
def test_waiting_for_a_slow_fill_is_no_timeout(videos, monkeypatch):
    read = VideoReader.read
    monkeypatch.setattr("pipeline.loading.cache.entry.CHUNK_BYTES", 1)
    monkeypatch.setattr(VideoReader, "read", lambda *arguments: time.sleep(0.06) or read(*arguments))
    shutil.copy(videos / "up/000.mp4", ".")
    options = ["data.root=.", "data.val_fraction=0", "model=none", "epochs=1", "batch_size=1", "loader.timeout=1.5"]
    run = train("run", "data=folder", *options, "cache=shared", "loader.multiprocessing_context=fork")
    assert (summary(run)["cache_misses"], summary(run)["cache_hits"]) == (1, 3)


def test_an_entry_is_found_through_a_link_to_its_folder_or_its_file(own_videos, tmp_path):
    (tmp_path / "folder").symlink_to(own_videos)
    shutil.copytree(own_videos, tmp_path / "files", copy_function=os.symlink)
    catalogs = [Videos(root=root).load(["all"])["all"] for root in (own_videos, "folder", "files")]
    assert len({CacheEntry(tmp_path, catalog, 0).path for catalog in catalogs}) == 1
