"""Promise 1: the storage never changes one byte of a global batch."""

import shutil
import zipfile
from contextlib import ExitStack

import numpy as np
import pytest

import pipeline
from benchmarks.server import serve
from pipeline.catalog.sources.folder import Videos
from pipeline.errors import BadFile, UserError
from pipeline.storage import fetching
from pipeline.video import VideoReader
from tests.helpers import AWKWARD, LOADERS, clipline, snapshot, train
from tests.storage.places import SECRET, builder_of, files_of, google_server, one_pass, pack, s3_server

PLACES = ["bucket/all.tar", "bucket/all.zip", "bucket/deflated.zip", "bucket/shards", "http://bucket/plain"]
PLACES += ["http://bucket/all.tar", "http://bucket/deflated.zip", "s3://bucket/plain", "s3://bucket/shards"]
PLACES += ["gs://bucket/plain", "gs://bucket/all.zip"]


def lay_out(videos, top):
    files = files_of(shutil.copytree(videos, top / "bucket/plain", copy_function=shutil.copyfile))
    pack(top / "bucket/all.tar", files_of(videos, "./around/"))
    pack(top / "bucket/all.zip", files)
    pack(top / "bucket/deflated.zip", files, zipfile.ZIP_DEFLATED)
    for number, name in enumerate(["0.tar", "1.zip"]):
        pack(top / "bucket/shards" / name, dict(list(files.items())[number::2]))
    return top


@pytest.fixture(scope="module")
def top(videos, tmp_path_factory):
    return lay_out(videos, tmp_path_factory.mktemp("places"))


@pytest.fixture
def reach(tmp_path):
    """The root for a place, with its server running."""
    fetching._keep.cache_clear()  # an earlier test's bucket had the same address and files
    with ExitStack() as stack:

        def root(top, place):
            if place.startswith("http://"):
                return f"{stack.enter_context(serve(top)).url}/{place.removeprefix('http://')}"
            if "://" not in place:
                return top / place
            stack.enter_context(s3_server(top, tmp_path / "s3.log") if place[0] == "s" else google_server(top))
            return place

        yield root


def delivered(*overrides, **where):
    with pipeline.open_batches(pipeline.compose(*overrides, "epochs=2"), **where) as batches:
        return [(batch.inputs.numpy().tobytes(), batch.labels.tolist(), batch.receipt.clips) for batch in batches]


@pytest.fixture(scope="module")
def expected(small):
    return delivered(*small, "loader.num_workers=0")


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_every_storage_yields_the_same_batches(small, expected, top, reach, place):
    assert delivered(*small, f"data.root={reach(top, place)}") == expected


@pytest.mark.slow
def test_so_does_every_loader_start_method_rank_and_cache(small, expected, top, reach):
    options = [*small, f"data.root={reach(top, 'http://bucket/shards')}"]
    assert delivered(*options, "loader.num_workers=0") == expected  # the workers below inherit its threads' locks
    for loader in LOADERS:
        assert delivered(*options, f"loader={loader}", start_step=3) == expected[3:]
    assert delivered(*options, "loader.multiprocessing_context=forkserver", "loader.num_workers=1") == expected
    shares = [delivered(*options, "cache=shared", rank=rank, world_size=2) for rank in range(2)]
    assert [tuple(a + b for a, b in zip(*step)) for step in zip(*shares)] == expected


@pytest.mark.slow
def test_the_fight_clips_give_the_same_digests_everywhere(real_data, tmp_path, reach):
    for path in sorted((real_data / "fights").rglob("*.mp4"))[::10]:
        (tmp_path / "fights" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, tmp_path / "fights" / path.parent.name / path.name)
    top = lay_out(tmp_path / "fights", tmp_path / "top")
    expected = one_pass(builder_of(Videos(root=top / "bucket/plain")))
    assert len({clip["digest"] for clip in expected}) == 30
    for place in ["bucket/all.tar", "bucket/deflated.zip", "http://bucket/plain", "s3://bucket/plain"]:
        assert one_pass(builder_of(Videos(root=reach(top, place)))) == expected, place


@pytest.mark.parametrize("folder", [AWKWARD, AWKWARD.parent / "cameras"], ids=lambda folder: folder.name)
def test_awkward_files_are_judged_and_read_as_on_a_disk(folder, tmp_path):
    def outcome(path, reader=VideoReader()):  # noqa: B008
        try:
            index = reader.index(path)
            return index, reader.read(path, index, np.array([index.length // 2])).data[0].tobytes()
        except BadFile as error:
            return error.reason

    root = Videos(root=pack(tmp_path / "all.tar", files_of(folder))).folder()
    for name in files_of(folder):
        assert outcome(root / name) == outcome(folder / name), name


@pytest.mark.parametrize("place", ["bucket/all.tar", "http://bucket/plain", "s3://bucket/plain", "gs://bucket/plain"])
@pytest.mark.slow
def test_a_change_stops_a_run_and_is_indexed_by_the_next(videos, tmp_path, reach, place):
    top = lay_out(videos, tmp_path)
    source = Videos(root=reach(top, place), index_workers=2)
    builder = builder_of(source)
    shutil.copyfile(videos / "up/001.mp4", top / "bucket/plain/down/000.mp4")
    pack(top / "bucket/all.tar", files_of(top / "bucket/plain"))
    with pytest.raises(UserError, match="has changed or gone"):
        one_pass(builder)
    assert one_pass(builder_of(source)) == one_pass(builder_of(Videos(root=top / "bucket/plain")))


def test_a_bucket_takes_one_listing_and_a_run_records_no_credentials(small, top, reach, tmp_path, monkeypatch):
    run = train("run", *small, f"data.root={reach(top, 's3://bucket/plain')}", "epochs=1")
    assert "root: s3://bucket/plain\n" in (run / ".hydra/config.yaml").read_text()
    assert not [path for path, content in snapshot(run).items() if SECRET.encode() in content]
    clipline("replay", run)

    from botocore.client import BaseClient

    calls, call = [], BaseClient._make_api_call
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *given: calls.append(given[1]) or call(*given))
    assert len(Videos(root="s3://bucket/plain").load(["all"])["all"]) == 12
    assert calls == ["ListObjectsV2"]

    with pytest.raises(UserError, match="lists no files"):
        Videos(root="s3://bucket/other").load()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(UserError, match=r"is refused \(403 Forbidden\).*AWS credentials"):
        Videos(root="s3://bucket/plain").load()
