"""What the first release stored meets today's reader."""

import json
import shutil
from contextlib import contextmanager
from unittest.mock import patch

import av
import numpy as np
import pytest
import xxhash

from pipeline import Video
from pipeline.app.config import saved_config
from pipeline.app.job import Job
from pipeline.catalog.sources.folder import Videos
from pipeline.common.files import write_json_lines
from pipeline.loading.cache.entry import CacheEntry
from pipeline.runs.items import corrections_since, items_difference
from pipeline.storage.folders import file_fingerprint
from pipeline.video import VideoReader
from pipeline.video.prepare import Prepare
from tests.helpers import AWKWARD, clipline, lines, refusal, train
from tests.video.making import CAMERAS

QUICK = ["model=none", "epochs=1", "loader.num_workers=0", "collate.size=16", "data.val_fraction=0", "clip.frames=4"]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "videos").mkdir()
    shutil.copy(AWKWARD / "base.mp4", tmp_path / "videos")
    return tmp_path / "videos"


def run_on(root, name, *overrides, span=","):
    """A run on base.mp4 and one more file."""
    shutil.copy(CAMERAS / name if (CAMERAS / name).exists() else AWKWARD / name, root)
    (root.parent / "list.csv").write_text(f"path,label,start,end\nbase.mp4,a,,\n{name},a,{span}\n")
    data = ["data=list", f"data.root={root}", f"data.annotations={root.parent}/list.csv", "data.max_bad_fraction=0.9"]
    return train(root.parent / "run", *data, *QUICK, *overrides)


@contextmanager
def as_first_release(run):
    """Takes the corrections out of a run's records, and lets the block change its items."""
    items = [{key: value for key, value in item.items() if key != "corrections"} for item in lines(run / "items.jsonl")]
    yield items
    write_json_lines(run / "items.jsonl", items)
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps({key: value for key, value in record.items() if key != "corrections"}))


def loaded(run):
    return Job.of(saved_config(run)).source().load(strict=False)


@pytest.mark.parametrize(
    ("name", "span", "overrides", "words"),
    [
        ("mirrored.mov", ",", [], "upside down (mirrored.mov"),
        ("flipped_bits.avi", ",", [], "damaged frames"),
        ("flipped_bits.avi", "1,2", [], None),
        ("clock_restarts.ts", ",", ["clip.fps=5"], "restarts or jumps"),
        ("clock_restarts.ts", ",", [], None),
        ("late_picture.mp4", ",", ["clip.fps=5"], None),
        ("still_screen.mp4", ",", ["clip.fps=0.25"], "still screen"),
        ("still_screen.mp4", ",", [], None),
        ("animation.gif", ",", [], None),
    ],
)
@pytest.mark.slow
def test_a_correction_is_named_only_if_it_changes_the_clips(root, name, span, overrides, words):
    run = run_on(root, name, *overrides, span=span)
    assert ["corrections" in item for item in lines(run / "items.jsonl")] == [False, True]
    assert corrections_since(run, loaded(run)) is None
    with as_first_release(run):
        pass
    assert items_difference(run, loaded(run)) is None
    found = corrections_since(run, loaded(run))
    assert words in found if words else found is None


@pytest.mark.parametrize(
    ("name", "span", "then", "words"),
    [
        ("fields.mp4", ",", {"length": 68}, "each field counted"),
        ("late_picture.mp4", "3,4", {"first": 75}, "starts after the sound"),
        ("clock_jumps.ts", "3,5", {"length": 25}, "restarts or jumps"),
        ("power_loss.mp4", ",", "truncated: it ends at 9.2 s of 10.0 s", "power loss"),
        ("still_screen.mp4", "5,15", "no frame in its segment from 5 s", "still screen"),
        ("webcam.asf", ",", None, "passed over"),
    ],
)
@pytest.mark.slow
def test_a_resume_names_the_correction_that_changed_the_items(root, name, span, then, words):
    run = run_on(root, name, span=span)
    with as_first_release(run) as items:
        if isinstance(then, dict):
            items[1] |= then
        else:
            del items[1]
            write_json_lines(run / "excluded.jsonl", [{"path": name, "reason": then}] if then else [])
    overrides = json.loads((run / "run.json").read_text())["starts"][0]["overrides"]
    message = refusal("train", *overrides, "resume=auto", f"hydra.run.dir={run}")
    assert name in message
    assert words in message


@pytest.mark.parametrize(
    ("name", "span", "words"), [("ycgco.mp4", ",", "colour matrix"), ("late_picture.mp4", "0,1", "after the sound")]
)
def test_a_file_that_a_correction_leaves_out_is_named(root, name, span, words):
    run = run_on(root, name, span=span)
    with as_first_release(run) as items:
        items.append(items[0] | {"path": name, "fingerprint": file_fingerprint(root / name)})
    assert words in items_difference(run, loaded(run))
    (root / name).unlink()
    assert "correction" not in items_difference(run, loaded(run))


def test_a_users_own_change_is_not_blamed_on_a_correction(root):
    run = run_on(root, "late_picture.mp4", span="3,4")
    (root.parent / "list.csv").write_text("path,label,start,end\nbase.mp4,a,,\nlate_picture.mp4,a,3,5\n")
    assert items_difference(run, loaded(run)) == "the label, start or end of late_picture.mp4 changed"


@pytest.mark.slow
def test_a_replay_names_the_correction_before_and_after_a_resume(root):
    with patch("pipeline.video.index._orientation", return_value=(2, False)):
        run = run_on(root, "mirrored.mov", "data.index_dir=old")
    with as_first_release(run):
        shutil.rmtree("old")
    assert "upside down" in refusal("replay", run)
    clipline("report", run)
    overrides = json.loads((run / "run.json").read_text())["starts"][0]["overrides"]
    train(run, *overrides, "epochs=2", "resume=auto")
    assert corrections_since(run, loaded(run)) is None
    assert "upside down" in refusal("replay", run)


def test_only_entries_with_wrong_pixels_leave_the_cache(root):
    for name in ("mirrored.mov", "flipped_bits.avi", "fields.mp4", "late_picture.mp4", "clock_jumps.ts"):
        shutil.copy(CAMERAS / name, root)
    catalog, kept = Videos(root=root).load(["all"])["all"], []
    first_key = f"video 1 av {av.__version__}"
    assert VideoReader().index_key() != first_key
    for item in range(len(catalog)):
        stamp, fingerprint, index = catalog.stored(item)
        key, path = f"VideoReader(short_side=None) {first_key}", str((root / catalog.path(item)).resolve())
        first_name = xxhash.xxh3_128_hexdigest(ascii([stamp, fingerprint, 0, index.length, key, path]).encode())
        if CacheEntry(root, catalog, item).path.name == f"{first_name}.frames1":
            kept.append(catalog.path(item))
    assert kept == ["base.mp4", "clock_jumps.ts", "late_picture.mp4"]


def test_prepare_makes_again_only_the_copies_that_were_wrong(root, tmp_path):
    twins = [f"{number}{'x' * 100}.mp4" for number in range(2)]
    for name in twins:
        shutil.copy(AWKWARD / "base.mp4", root / name)
    for name in ("mirrored.mov", "late_picture.mp4", "clock_jumps.ts", "still_screen.mp4"):
        shutil.copy(CAMERAS / name, root)
    prepare = Prepare(source=root, destination=tmp_path / "copy", workers=0)
    with patch("pipeline.video.index._orientation", return_value=(2, False)):
        prepare.run()
    for path in tmp_path.glob("copy/.clipline/*.json"):
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "corrected"}))
    assert [each.path for each in prepare.run() if each.reused] == ["base.mp4", "still_screen.mp4"]
    copy, source = (Video(folder / "mirrored.mov").read([5]) for folder in (tmp_path / "copy", root))
    assert np.abs(copy.astype(int) - source).mean() < 3
    assert all(each.reused for each in prepare.run())
