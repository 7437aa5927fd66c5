"""A saved catalog must be the one that listing the data again would give."""

import copy
import errno
import gc
import io
import logging
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.catalog.saved.plain import NotPlain, from_plain
from pipeline.catalog.sources import base
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.splits import item_records
from pipeline.storage.folders import file_fingerprint
from pipeline.training.world import World
from tests import episodes
from tests.helpers import AWKWARD, REPOSITORY, clipline, refusal, train, weights

SAVE = ["data.save_catalog_from=0", "data.index_dir=indexes"]


@pytest.fixture
def listings():
    """Counts how often any data is really listed."""
    with patch.object(base, "index_entries", side_effect=base.index_entries) as listed:
        yield listed


@pytest.fixture
def table(own_videos, tmp_path):
    rows = [f"{path.relative_to(own_videos)},{path.parent.name},é {path.stem}" for path in own_videos.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,caption", *sorted(rows), "up/late.mp4,up,x"]), "utf-8")
    (tmp_path / "classes.txt").write_text("up\ndown\nleft\nright")
    return ["data=list", f"data.root={own_videos}", "data.annotations=labels.csv", "data.classes=classes.txt"]


def job_of(*overrides):
    return Job.of(resolved(pipeline.compose(*overrides)))


def described(splits):
    return list(item_records(splits)), splits.classes, repr(splits.excluded), list(splits.diagnostics), splits.reading


def saved_files(tmp_path):
    return sorted(tmp_path.glob("indexes/catalogs/*/*"))


KINDS = {
    "folders": ["data=synthetic"],
    "tags": ["data=tagged", "task=multilabel"],
    "timeline": ["experiment=timeline"],
    "keypoints": ["experiment=keypoints"],
    "boxes": ["experiment=boxes"],
    "netcdf": ["experiment=netcdf", "data.variable=x", "data.target=y"],
    "robot": episodes.options(),
}


@pytest.mark.parametrize("kind", [*KINDS, "mix"])
def test_a_second_start_lists_nothing_and_gives_the_same_items_and_batches(kind, videos, listings, tmp_path):
    if kind == "mix":
        options = ["data=mix", f"data.roots=[{videos},{videos}]", "data.weights=[1,2]"]
    else:
        root = job_of(*KINDS[kind]).data.folder()
        tables = [f"data.annotations={next(root.glob('*.csv'))}"] if kind == "timeline" else []
        options = [*KINDS[kind], f"data.root={root}", *tables]
    job, saving = job_of(*options, "batch_size=3"), job_of(*options, *SAVE).source()
    saving.load()
    listings.reset_mock()
    saved = saving.load()
    assert (listings.call_count, len(saved_files(tmp_path))) == (0, 1)
    plain = job.source().load()
    assert described(saved) == described(plain)
    assert b"".join(saved.item_lines()) == b"".join(plain.item_lines())
    for split in plain.catalogs:
        assert (
            job.builder(saved, split, World())[1].receipt.clips == job.builder(plain, split, World())[1].receipt.clips
        )


@pytest.mark.parametrize(("least", "listed_again"), [(0, False), (None, True)])
def test_a_mix_is_not_saved_if_a_member_may_not_be(own_videos, nest, listings, least, listed_again):
    folder = {"_target_": "pipeline.catalog.sources.folder.Videos", "root": str(own_videos)}
    nest(first=folder, second=folder | {"save_catalog_from": least})
    mix = job_of("data=mine", "+data.save_catalog_from=0").source()
    mix.load()
    listings.reset_mock()
    mix.load()
    assert listings.called == listed_again


def keeping_times(path, content):
    """As `cp -p` would leave it."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "a cell": lambda here: keeping_times(
        here / "labels.csv", (here / "labels.csv").read_bytes().replace(b" 001", b" 111")
    ),
    "the classes": lambda here: (here / "classes.txt").write_text("down\nup\nleft\nright"),
    "a video": lambda here: keeping_times(here / "videos/up/000.mp4", (here / "videos/up/001.mp4").read_bytes()),
    "a missing video comes": lambda here: shutil.copy(AWKWARD / "base.mp4", here / "videos/up/late.mp4"),
    "a video goes": lambda here: (here / "videos/up/002.mp4").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_is_noticed(table, change, tmp_path):
    options = [*table, "data.keep=[caption]", "data.max_bad_fraction=0.5"]
    source = job_of(*options, *SAVE).source()
    before, [first_file] = described(source.load()), saved_files(tmp_path)
    gc.collect()  # so that nothing has the first file mapped
    CHANGES[change](tmp_path)
    assert described(source.load()) == described(job_of(*options).source().load()) != before
    assert saved_files(tmp_path) not in ([], [first_file]) and not first_file.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda root: (root / "up/000.mp4").unlink(),
        lambda root: (root / "up").rename(root / "rising"),
        lambda root: (root / "up/new.mp4").symlink_to(root / "down/000.mp4"),
    ],
)
def test_a_change_during_the_first_start_is_not_passed_over(own_videos, change, listings, tmp_path):
    def interrupted(*given, load=listings.side_effect):
        splits = load(*given)
        time.sleep(0.02)  # a tick of the file system's clock
        change(own_videos)
        return splits

    listings.side_effect = interrupted
    job_of("data=folder", f"data.root={own_videos}", *SAVE).source().load()
    assert not saved_files(tmp_path)


def test_a_list_of_classes_in_a_folder_beside_the_table_is_watched(own_videos, tmp_path):
    (tmp_path / "lists/meta").mkdir(parents=True)
    (tmp_path / "lists/trainlist01.txt").write_text("up/000.mp4\ndown/000.mp4")
    source = job_of("data=ucf101", f"data.root={own_videos}", "data.annotations=lists/trainlist01.txt", *SAVE).source()
    for first, second in [("up", "down"), ("down", "up")]:
        (tmp_path / "lists/meta/classInd.txt").write_text(f"1 {first}\n2 {second}")
        assert source.load().classes == [first, second] and saved_files(tmp_path)


def test_a_file_that_this_user_may_not_read_is_tried_again(own_videos):
    def refused(path):
        if path.name == "000.mp4":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return file_fingerprint(path)

    source = job_of("data=folder", f"data.root={own_videos}", "data.max_bad_fraction=0.5", *SAVE).source()
    with patch("pipeline.records.file_fingerprint", refused):
        assert len(source.load().excluded) == 4
    assert not source.load().excluded


def test_other_settings_have_their_own(table):
    for keys in ([], ["data.fold=1"], ["data.short_side=32"], ["data.keep=[caption]"], []):
        saved, plain = (job_of(*table, *keys, *more).source().load() for more in (SAVE, []))
        assert (described(saved), saved["train"].layout(0)) == (described(plain), plain["train"].layout(0))


def test_a_file_that_a_job_still_uses_is_not_removed(table, tmp_path):
    source = job_of(*table, *SAVE).source()
    in_use = source.load()
    CHANGES["a missing video comes"](tmp_path)
    assert len(source.load()["train"]) == len(in_use["train"]) + 1
    assert len(saved_files(tmp_path)) == 2


def test_a_second_start_gives_the_same_warnings(table, listings, caplog):
    caplog.set_level(logging.INFO, "pipeline")
    job_of(*table, *SAVE).source().load()
    *said, about_saving = caplog.record_tuples
    caplog.clear()
    job_of(*table, *SAVE).source().load()
    assert (caplog.record_tuples[:-1], listings.call_count) == (said, 1)
    assert "up/late.mp4: missing" in caplog.text and "is saved in" in about_saving[2]


@pytest.mark.parametrize("at", [None, 0, 2000, -20, -1])
def test_a_damaged_file_is_made_again(table, at, listings, tmp_path):
    source = job_of(*table, *SAVE).source()
    before, [path] = described(source.load()), saved_files(tmp_path)
    content = bytearray(b"" if at is None else path.read_bytes())
    if content:
        content[at] ^= 1
    path.write_bytes(content)
    assert described(source.load()) == described(source.load()) == before
    assert listings.call_count == 2


class OwnVideos(Videos):
    pass


def test_what_may_read_anything_else_is_never_saved(table, own_videos, project, tmp_path):
    project("my_three_rows.py", "def rows(path):\n    yield from ({'path': f'up/00{n}.mp4'} for n in range(3))")
    archive = shutil.make_archive("videos", "tar", own_videos)
    keys = {"save_catalog_from": 0, "index_dir": "indexes"}
    sources = [
        OwnVideos(root=own_videos, **keys),
        Videos(root=archive, **keys),
        Videos(root=own_videos, index_dir="indexes"),
    ]
    for source in [*sources, job_of(*table[:3], "data.rows=my_three_rows:rows", *SAVE).source()]:
        assert len(source.load()["train"]) > 1
    assert not saved_files(tmp_path)


@pytest.mark.parametrize("name", ["os:system", "pipeline.catalog.folders:Path", "pipeline.runs.folder:Run"])
def test_a_file_can_name_nothing_but_a_catalogs_parts(name):
    with pytest.raises(NotPlain):
        from_plain({"object": [name, {"dict": []}]}, np.array)


@pytest.mark.parametrize("is_mix", [False, True])
def test_a_spawned_worker_is_sent_where_the_catalog_lies(table, own_videos, is_mix):
    options = table
    if is_mix:
        (own_videos / "metadata.csv").write_bytes(Path("labels.csv").read_bytes().replace(b"path,", b"file_name,", 1))
        options = ["data=mix", f"data.roots=[{own_videos},{own_videos}]", "data.max_bad_fraction=0.5"]
    splits = job_of(*options, "data.keep=[caption]", *SAVE).source().load()
    assert list(copy.deepcopy(splits).item_lines()) == list(splits.item_lines())
    saved = splits["train"]
    catalog = replace(saved, columns={**saved.columns, "new": np.arange(len(saved))})
    sent = bytes(ForkingPickler.dumps(catalog))
    assert not any(part in sent for part in (b".mp4", "é 0".encode(), catalog.lengths.tobytes()))
    assert pickle.loads(sent).columns["new"].tolist() == list(range(len(saved)))
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        for read in (catalog.path, catalog.stored):
            assert pool.map(read, range(len(catalog))) == list(map(read, range(len(catalog))))


def test_a_worker_gets_a_copy_of_a_catalog_whose_file_is_gone(table, tmp_path):
    catalog = job_of(*table, *SAVE).source().load()["train"]
    shutil.rmtree(tmp_path / "indexes")
    assert pickle.loads(ForkingPickler.dumps(catalog)).stored(1) == catalog.stored(1)


def test_opening_a_catalog_leaves_the_pickling_of_arrays_alone(table):
    job_of(*table, *SAVE).source().load()
    assert np.ndarray not in ForkingPickler(io.BytesIO()).dispatch_table


def test_arrow_starts_no_thread_and_a_video_does_without_it(own_videos):
    program = f"""
import os, sys, threading, time, psutil, pipeline
native_threads = lambda: psutil.Process().num_threads() - threading.active_count()
pipeline.Video("{own_videos}/up/000.mp4")
assert "pyarrow" not in sys.modules
before = native_threads(), dict(os.environ)
from pipeline.catalog.sources.folder import Videos
source = Videos(root="{own_videos}", save_catalog_from=0, index_dir="indexes", index_workers=0)
assert source.load().saved_lines and "pandas" not in sys.modules
time.sleep(0.2)  # the watchdog's thread ends
assert (native_threads(), dict(os.environ)) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONPATH": str(REPOSITORY)})


def test_a_run_resumes_and_replays_from_it_and_refuses_a_change(small, plain_run, own_videos, listings):
    options = [*small, *SAVE, f"data.root={own_videos}", "resume=auto"]
    train("run", *options, "epochs=1")
    run = train("run", *options)
    assert (listings.call_count, weights(run)) == (1, weights(plain_run))
    assert (run / "items.jsonl").read_bytes() == (plain_run / "items.jsonl").read_bytes()
    clipline("replay", run)
    shutil.copy(own_videos / "up/001.mp4", own_videos / "up/000.mp4")
    assert "up/000.mp4 changed" in refusal("train", *options, "hydra.run.dir=run")
