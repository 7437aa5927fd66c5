"""What the first release stored meets today's reader."""

import json
import shutil
from importlib.metadata import version
from unittest.mock import patch

import av
import numpy as np
import pytest
import xxhash

from pipeline import BadFile, Video
from pipeline.catalog.sources.folder import Videos
from pipeline.loading.cache.entry import CacheEntry
from pipeline.video import VideoReader
from pipeline.video.prepare import Prepare
from tests.helpers import AWKWARD, paths_in, refusal, train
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


def test_a_replay_that_differs_names_the_release_that_began_the_run(root):
    with patch("pipeline.video.index._orientation", return_value=(2, False)):
        run = run_on(root, "mirrored.mov", "data.index_dir=old")
    shutil.rmtree("old")
    assert "CHANGELOG.md" not in refusal("replay", run)
    as_earlier_release(run)
    assert f"began with Clipline {version('clipline')}, and CHANGELOG.md" in refusal("replay", run)


def test_an_earlier_run_goes_on_without_a_file_that_its_release_could_not_read(root):
    with patch("pipeline.video.index._orientation", side_effect=[(0, False), BadFile("", "no decoder")]):
        run = run_on(root, "mirrored.mov", "data.index_dir=old")
    shutil.rmtree("old")
    overrides = as_earlier_release(run)["starts"][0]["overrides"]
    for epochs in (2, 3):
        assert paths_in(train(run, *overrides, f"epochs={epochs}", "resume=auto"), "train") == {"base.mp4"}


def as_earlier_release(run):
    record = json.loads((run / "run.json").read_text()) | {"revision": 0}
    (run / "run.json").write_text(json.dumps(record))
    return record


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
