import os
import random
import shutil
from pathlib import Path

import pytest

from benchmarks.server import Handler, serve
from pipeline.catalog.sources.folder import Videos
from pipeline.errors import TransientError, UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.loader.sampler_driven import SamplerDriven
from pipeline.sampling.samplers.weighted import Weighted
from pipeline.sampling.schedule import Schedule
from pipeline.storage import fetching
from pipeline.storage.locations import locate
from tests.helpers import refusal, wait_for
from tests.storage.places import builder_of, one_pass


@pytest.fixture(autouse=True)
def quick_and_forgetful(monkeypatch):
    monkeypatch.setattr("pipeline.storage.remote.PAUSES", (0,) * 12)
    fetching._keep.cache_clear()


@pytest.fixture
def server(own_videos):
    with serve(own_videos.parent) as server:
        yield server


@pytest.fixture(scope="module")
def expected(videos):
    return one_pass(builder_of(Videos(root=videos)))


def opened(server, **options):
    """A builder that has fetched nothing yet."""
    builder = builder_of(Videos(root=f"{server.url}/videos", fetch_mb=options.pop("fetch_mb", 256)), **options)
    fetching._keep.cache_clear()
    server.requests.value = 0
    return builder


def claimed():
    return {name[1] for name in fetching._keep(os.getpid()).pieces}


def paths_of(builder, *steps):
    return {f"videos/{builder.catalog.path(item)}" for step in steps for item in builder.schedule[step].items}


def test_requests_that_fail_or_are_cut_short_change_nothing(server, expected):
    server.failing.value = 0.3
    assert one_pass(opened(server)) == expected
    assert server.failed.value > 10


def test_an_outage_is_never_taken_for_damage(server, expected, monkeypatch):
    builder = opened(server)
    server.failing.value = 1
    with pytest.raises(TransientError, match="cannot be read just now"):
        builder[0]
    with pytest.raises(TransientError):
        builder.catalog.reader.index(builder.catalog.root / builder.catalog.path(0))
    server.failing.value = 0
    assert one_pass(builder) == expected


def test_a_small_file_takes_one_request_however_often_it_is_read(server):
    builder = opened(server)
    with SamplerDriven(num_workers=0).open(builder, range(9)) as batches:
        assert sum(map(len, batches)) == 36
    assert server.requests.value == 12


def test_a_workers_next_steps_are_fetched_and_none_past_the_last(server):
    builder = opened(server, batch_size=2)
    with SamplerDriven(num_workers=0).open(builder, range(3)) as batches:
        next(batches)
        wait_for(lambda: server.requests.value == 6, 10)
        list(batches)
    assert claimed() == paths_of(builder, 0, 1, 2)


def test_fetching_ahead_stops_where_training_may_change_the_schedule(server):
    plain = opened(server, batch_size=2)
    schedule = Schedule(plain.catalog, Weighted(), plain.schedule.clip, batch_size=2, steps_per_epoch=2)
    builder = BatchBuilder(schedule, plain.collate)
    with SamplerDriven(num_workers=0).open(builder, range(100)) as batches:
        next(batches)
    assert claimed() == paths_of(builder, 0, 1)


def test_cached_items_are_not_fetched(server, tmp_path):
    builder = opened(server, cache=Cache(dir=tmp_path / "cache"))
    one_pass(builder)
    fetching._keep.cache_clear()
    builder.expect(range(3))
    assert not claimed()


def test_large_files_are_read_in_blocks_within_the_bound(server, expected, monkeypatch):
    monkeypatch.setattr(fetching, "WHOLE", 4096)
    monkeypatch.setattr(fetching, "BLOCK", 4096)
    monkeypatch.setattr("pipeline.video.stored.WINDOW", 1024)
    builder = opened(server, fetch_mb=0.1)
    with SamplerDriven(num_workers=0).open(builder, range(3)) as batches:
        assert [clip for batch in batches for clip in batch.receipt.clips] == expected
    assert 50_000 < sum(len(piece.result()) for piece, _ in fetching._keep(os.getpid()).pieces.values()) <= 100_000


def test_any_range_of_a_file_with_an_awkward_name_is_right(server, tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "WHOLE", 100)
    monkeypatch.setattr(fetching, "BLOCK", 64)
    draw = random.Random(0)
    (tmp_path / "a #1+é?%2e.bin").write_bytes(content := draw.randbytes(20_000))
    with (locate(server.url) / "a #1+é?%2e.bin").open() as file:
        for _ in range(30):
            start, size = draw.randrange(20_100), draw.randrange(300)
            file.seek(start)
            assert file.read(size) == content[start : start + size]


class Plain(Handler):
    """No ranges and no index pages."""

    def send_file(self, path, **options):
        del self.headers["Range"]
        super().send_file(path, **options)

    def list_directory(self, path):
        self.send_error(403)


def test_a_plain_server_needs_a_list_and_small_files(own_videos, expected, monkeypatch):
    names = sorted(str(path.relative_to(own_videos)) for path in own_videos.rglob("*.mp4"))
    Path("list.csv").write_text("path,label\n" + "".join(f"{name},{Path(name).parent}\n" for name in names))
    with serve(own_videos, Plain) as server:
        with pytest.raises(UserError, match=r"lists no files.*data.annotations"):
            Videos(root=server.url).load()
        builder = builder_of(Videos(root=server.url, annotations="list.csv"))
        assert one_pass(builder) == expected
        fetching._keep.cache_clear()
        for name in ("fetching.WHOLE", "fetching.BLOCK", "web.WHOLE"):
            monkeypatch.setattr(f"pipeline.storage.{name}", 1000)
        with pytest.raises(UserError, match="cannot send a part"):
            builder[0]


def test_nothing_outside_the_root_is_opened(server, own_videos, tmp_path):
    shutil.copy(own_videos / "up/000.mp4", tmp_path / "outside.mp4")
    links = ["../../outside.mp4", "/outside.mp4", "%2e%2e/%2e%2e/outside.mp4", "?C=N", "./", "000.mp4"]
    (own_videos / "up/index.html").write_text("".join(f'<a href="{link}">a</a>' for link in links))
    (own_videos / "left/000.mp4").write_text(f"ffconcat version 1.0\nfile '{tmp_path}/outside.mp4'\n")
    splits = Videos(root=f"{server.url}/videos", max_bad_fraction=1).load(["all"])
    assert [(entry.path, reason[:11]) for entry, reason in splits.excluded] == [("left/000.mp4", "not a video")]
    assert len(splits["all"]) == 9
    assert not (splits["all"].root / "../outside.mp4").is_file()
    assert not (splits["all"].root / "%2e%2e/outside.mp4").is_file()
    Path("list.csv").write_text("path,label\n../outside.mp4,a\n")
    with pytest.raises(UserError, match="is not under"):
        Videos(root=f"{server.url}/videos", annotations="list.csv").load()


@pytest.mark.parametrize("url", ["me:hunter2@{}/videos", "me:hunter2/x@{}/videos", "{}/all.tar?signature=hunter2"])
def test_a_secret_in_a_url_reaches_no_file_and_no_message(url, server):
    url = "http://" + url.format(server.url.removeprefix("http://"))
    for sweep in ([], ["-m"]):
        message = refusal("train", *sweep, "data=folder", f"data.root={url}")
        assert "netrc" in message and "hunter2" not in message
    assert not Path("outputs").exists() and not server.requests.value
    with pytest.raises(UserError, match="netrc"):
        Videos(root=url)
