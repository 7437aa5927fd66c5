import os
import shutil

import numpy as np
import pytest

from pipeline import UserError
from pipeline.catalog.items import Item, make_catalog
from pipeline.catalog.labels import ManyClasses, Number
from pipeline.catalog.sources.folder import Videos
from pipeline.common.files import atomic
from pipeline.records import Entry, FileIndex, StoredIndex
from pipeline.reporting.dataset import describe_dataset
from pipeline.video import VideoReader
from tests.catalog.test_folders import folder
from tests.helpers import AWKWARD, lines, train


def table(tmp_path, text, **options):
    shutil.copy(AWKWARD / "base.mp4", tmp_path / "a.mp4")  # 2 seconds, 50 frames
    (tmp_path / "labels.csv").write_text(text)
    return Videos(root=tmp_path, annotations=tmp_path / "labels.csv", val_fraction=0, **options)


def test_files_that_are_passed_over_are_counted_and_a_vanished_class_is_named(tmp_path, caplog):
    folder(tmp_path, "a/1.mp4", "a/.hidden.braw", "a/Thumbs.db", "a/1.txt", "README")
    splits = Videos(root=tmp_path, val_fraction=0).load()
    assert (splits.passed_over, caplog.text) == (2, "")
    assert "2 files are passed over" in describe_dataset(splits)
    folder(tmp_path, "a/2.braw", "wave/1.braw")
    assert Videos(root=tmp_path).load().passed_over == 4
    assert "2 .braw" in caplog.text
    assert "nothing in 1 folders: wave" in caplog.text


def test_a_link_to_itself_does_not_stop_a_listing(tmp_path):
    folder(tmp_path, "a/1.mp4")
    for name in ("self", "a/self.mp4"):
        (tmp_path / name).symlink_to(tmp_path / name)
    splits = Videos(root=tmp_path, max_bad_fraction=0.5).load()
    assert ([entry.path for entry, _ in splits.excluded], len(splits["train"])) == (["a/self.mp4"], 1)


def test_a_class_folder_whose_name_is_not_utf8_is_left_out_with_its_reason(own_videos):
    folder(own_videos, os.fsdecode(b"caf\xe9/1.mp4"))
    run = train("run", "data=folder", f"data.root={own_videos}", "model=none", "epochs=1", "loader.num_workers=0")
    assert [line["reason"] for line in lines(run / "excluded.jsonl")] == ["its name is not UTF-8 text"]
    assert describe_dataset(Videos(root=own_videos).load()).encode()


def test_an_end_far_past_the_files_is_counted_and_shown(tmp_path, caplog):
    splits = table(tmp_path, "path,label,start,end\na,x,0,1\na,x,1,2.3\na,y,0.5,40\n").load()
    assert (splits.overruns, splits["train"].lengths.tolist()) == (1, [25, 25, 37])
    for text in (caplog.text, describe_dataset(splits)):
        assert all(part in text for part in ("1 of 3 segments", "40 s in a.mp4", "data.time_unit"))


def test_frame_numbers_read_as_seconds_are_refused(tmp_path):
    text = "path,label,start,end\na,x,0,20\na,y,20,50\n"
    with pytest.raises(UserError, match=r"2 of 2 segments.*data\.time_unit"):
        table(tmp_path, text).load()
    assert table(tmp_path, text).load(strict=False).overruns == 2
    assert table(tmp_path, text, time_unit="frames").load().overruns == 0


def test_a_missing_split_is_told_from_those_that_there_are(tmp_path):
    folder(tmp_path, "train/a/1.mp4", "val/a/2.mp4")
    with pytest.raises(UserError, match=r"splits: train, val\)"):
        Videos(root=tmp_path).load(["test"])["test"]


def test_no_one_is_told_to_allow_more_bad_files_when_all_are_bad(tmp_path):
    with pytest.raises(UserError, match="100%") as refused:
        table(tmp_path, "path,label\ngone.mp4,x\n").load()
    assert "max_bad_fraction" not in str(refused.value)


def test_check_counts_tags_and_sums_up_numbers(tmp_path):
    text = "path,label,start,end,score\na,run;jump,0,1,0.25\na,run,1,1.5,4000\na,,1.5,,7\n"
    shown = [line.split() for line in describe_dataset(table(tmp_path, text, labels=ManyClasses()).load()).split("\n")]
    assert shown[2:6] == [["jump", "1"], ["run", "2"], ["(no", "label)", "1"], ["all", "(2", "classes)", "3"]]
    numbers = table(tmp_path, text, labels=Number(), target="score").load()
    assert "least 0.25, median 7, most 4000" in describe_dataset(numbers)


def test_a_files_index_is_kept_and_unpacked_once_for_all_its_segments(tmp_path, monkeypatch):
    times = {name: (np.arange(5000) ** power / 100).tolist() for name, power in {"a": 1.1, "b": 1.2}.items()}
    stored = {name: StoredIndex("", name, FileIndex(5000, {}, 25.0, each)) for name, each in times.items()}
    items = [Item(Entry(name), stored[name], first, 50) for first in range(0, 5000, 50) for name in "ab"]
    catalog, unpack, unpacked = make_catalog(tmp_path, VideoReader(), [], items), StoredIndex.unpack, []
    monkeypatch.setattr(StoredIndex, "unpack", lambda packed: unpacked.append(1) or unpack(packed))
    assert len(catalog.indexes) == len(stored)
    for at, item in enumerate(items):
        assert catalog.times(at).tolist() == times[item.entry.path][item.first :][:50]
        assert catalog.stored(at).fingerprint == item.entry.path
    assert len(unpacked) == 2


@pytest.mark.parametrize("ending", ["x" * 100, "x" * 240, "影" * 80])
def test_names_that_end_alike_are_written_apart(tmp_path, ending):
    with atomic(tmp_path / f"a{ending}") as first, atomic(tmp_path / f"b{ending}") as second:
        first.write_text("a")
        second.write_text("b")
    assert {path.name[0]: path.read_text() for path in tmp_path.iterdir()} == {"a": "a", "b": "b"}
