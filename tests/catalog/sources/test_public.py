import json
from collections import Counter

import pytest

from pipeline import UserError
from pipeline.catalog.leaks import about_groups
from pipeline.catalog.sources.public import HMDB51, Kinetics, SomethingSomething
from pipeline.catalog.sources.ucf101 import UCF101
from tests.catalog.test_folders import folder
from tests.helpers import AWKWARD, distinct_copy


def test_ucf101_has_its_known_counts_and_numbers(real_data, tmp_path):
    folder = real_data / "annotations/ucf101"
    entries, classes = UCF101(annotations=folder).listing(tmp_path)
    assert Counter(entry.split for entry in entries) == {"train": 9537, "test": 3783}
    assert not about_groups(entries, "")
    assert len(classes) == 101
    assert classes == (folder / "classInd.txt").read_text().split()[1::2] != sorted(classes)


def test_hmdb51_has_70_and_30_a_class(real_data, tmp_path):
    entries, _ = HMDB51(annotations=real_data / "annotations/hmdb51").listing(tmp_path)
    counts = Counter((entry.label, entry.split) for entry in entries)
    assert len(counts) == 8
    assert {(split, count) for (_, split), count in counts.items()} == {("train", 70), ("test", 30)}
    assert not about_groups(entries, "")


def test_kinetics_has_its_known_count(real_data, tmp_path):
    entries, _ = Kinetics(annotations=real_data / "annotations/kinetics").listing(tmp_path)
    assert sum(entry.split == "val" for entry in entries) == 19_906
    assert len({entry.label for entry in entries if entry.split == "val"}) == 400
    assert {entry.label for entry in entries if entry.split == "test"} == {None}


def test_every_something_something_template_finds_its_class(real_data, tmp_path):
    folder = real_data / "annotations/ssv2"
    entries, classes = SomethingSomething(annotations=folder).listing(tmp_path)
    numbers = json.loads((folder / "finetune_labels.json").read_text())
    assert len(entries) == len(json.loads((folder / "finetune_5shot_training.json").read_text()))
    assert {entry.label for entry in entries} <= set(classes)
    assert classes == sorted(numbers, key=lambda name: int(numbers[name]))


@pytest.mark.parametrize(
    ("source", "lists", "train", "val"),
    [
        (
            UCF101,
            {
                "classInd.txt": "1 Zip\r\n2 Ape\r\n",
                "trainlist01.txt": "Ape/v_g01_c01.avi 2\r\n",
                "testlist01.txt": "Zip/w.avi\r\n",
            },
            ("Ape/v_g01_c01.avi", 1),
            ("w.avi", 0),
        ),
        (
            HMDB51,
            {"a_b_test_split1.txt": "#1_[x]!.avi 1 \nunused.avi 0 \n", "c_test_split1.txt": "y+.avi 2 \n"},
            ("a_b/#1_[x]!.avi", 0),
            ("c/y+.avi", 1),
        ),
        (
            Kinetics,
            {
                "train.csv": 'label,youtube_id,time_start,time_end,split\n"b (c)",-id,5,15,train\n',
                "val.csv": "label,youtube_id,time_start,time_end,split,is_cc\na,other,0,10,val,0\n",
            },
            ("b_c/-id_000005_000015.mp4", 1),
            ("other.mp4", 0),
        ),
        (
            SomethingSomething,
            {
                "labels.json": '{"Holding something": "1", "Moving something up": "0"}',
                "train.json": '[{"id": "7", "label": "holding a cup", "template": "Holding [something]"}]',
                "validation.json": '[{"id": "8", "template": "Moving [something] up"}]',
            },
            ("7.webm", 1),
            ("8.webm", 0),
        ),
    ],
)
def test_listed_videos_are_found_flat_or_in_class_folders(tmp_path, source, lists, train, val):
    for name, text in lists.items():
        (tmp_path / name).write_bytes(text.encode())
    for path, _ in (train, val):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        distinct_copy(AWKWARD / "base.mp4", tmp_path / path)
    splits = source(root=tmp_path, annotations=tmp_path).load(["train", "val", "test"])
    assert [(each.path(0), *each.labels) for each in splits.catalogs.values()] == [train, val]


def test_the_wrong_folder_is_named(tmp_path):
    with pytest.raises(UserError, match=r"no file like classInd\.txt"):
        UCF101(root=tmp_path, annotations=tmp_path).load()


def test_a_kinetics_row_without_a_video_is_named(tmp_path):
    (tmp_path / "val.csv").write_text("label,youtube_id,time_start,time_end\na,id,0,10\nTotal,,0,10\n")
    with pytest.raises(UserError, match="line 3: the youtube_id is empty"):
        Kinetics(root=tmp_path, annotations=tmp_path).load()


def test_kinetics_opens_as_cvdf_ships_it(tmp_path):
    spare = "replacement/replacement_for_corrupted_k400/b_000000_000010.mp4"
    real = ["train/a_000000_000010.mp4", spare, "val/c_000000_000010.mp4"]
    folder(tmp_path, *real, "train/b_000000_000010.mp4")
    (tmp_path / "videos/train/x").mkdir(parents=True)
    for path in real:
        (tmp_path / "videos/train/x" / path.rpartition("/")[2]).symlink_to(tmp_path / path)
    rows = "x,a,0,10,train\nx,b,0,10,train\nx,c,0,10,val\n"
    (tmp_path / "train.csv").write_text(f"label,youtube_id,time_start,time_end,split\n{rows}")
    assert [entry.path for entry in Kinetics(annotations=tmp_path).listing(tmp_path)[0]] == real


def test_something_somethings_test_answers_label_its_test_videos(tmp_path):
    (tmp_path / "labels.json").write_text('{"Lifting something, then dropping it": "0", "Holding something": "1"}')
    (tmp_path / "test.json").write_text('[{"id": "7"}, {"id": "8"}, {"id": "9"}]')
    (tmp_path / "test-answers.csv").write_text("8;Holding something\r\n7;Lifting something, then dropping it\r\n")
    entries, classes = SomethingSomething(annotations=tmp_path).listing(tmp_path)
    assert [entry.label for entry in entries] == [*classes, None]
