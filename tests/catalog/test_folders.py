import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from pipeline import UserError
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.splitting import held_out
from pipeline.records import Entry
from tests.helpers import AWKWARD, distinct_copy


def folder(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        distinct_copy(AWKWARD / "base.mp4", root / name)
    return root


def contents(splits):
    return {split: {each.path(i): each.labels[i] for i in range(len(each))} for split, each in splits.catalogs.items()}


def test_split_and_class_folders_are_followed_and_litter_is_not(tmp_path):
    names = ["Train/b/x [1].MOV", "Train/é a/deeper/y.MP4", "validation/b/z.mp4"]
    root = folder(tmp_path / "data", *names, "Train/b/._x.MOV", "Train/.DS_Store", "__MACOSX/b/x.mp4", "Train/b/x.txt")
    (root / "Train/linked").symlink_to(folder(tmp_path / "outside", "w.mp4"))
    (root / "Train/b/loop").symlink_to(root)
    splits = Videos(root=root).load()
    assert splits.classes == ["b", "linked", "é a"]
    assert contents(splits) == {"train": {names[0]: 0, "Train/linked/w.mp4": 1, names[1]: 2}, "val": {names[2]: 0}}


def test_a_made_up_split_is_stratified_and_seeded(tmp_path):
    folder(tmp_path, *(f"a/{i}.mp4" for i in range(20)), *(f"b/{i}.mp4" for i in range(5)))
    first, again, other = (contents(Videos(root=tmp_path, split_seed=seed).load())["val"] for seed in (0, 0, 1))
    assert Counter(first.values()) == {0: 4, 1: 1}
    assert first == again != other
    assert list(Videos(root=tmp_path, val_fraction=0).load().catalogs) == ["train"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 12)), min_size=1, max_size=60), st.integers(0, 99))
def test_folds_cover_everything_once_and_never_separate_a_group(rows, seed):
    entries = [Entry(str(i), label, group=str(group)) for i, (label, group) in enumerate(rows)]
    groups, labels = [entry.group for entry in entries], [entry.label for entry in entries]
    folds = [held_out(groups, labels, 0.2, seed, fold) for fold in range(5)]
    assert [sum(each) for each in zip(*folds)] == [1] * len(entries)
    for chosen in [*folds, held_out(groups, labels, 0.2, seed, None)]:
        assert len({(entry.group, side) for entry, side in zip(entries, chosen)}) == len({group for _, group in rows})


def test_bad_files_are_listed_and_too_many_stop_the_run(tmp_path):
    folder(tmp_path, "a/good.mp4", os.fsdecode(b"a/latin\xe9.mp4"))
    (tmp_path / "a/empty.mp4").touch()
    (tmp_path / "a/gone.mp4").symlink_to("nothing")
    os.mkfifo(tmp_path / "a/pipe.mp4")
    with pytest.raises(UserError, match=r"(?s)4 of 5 items.*data.max_bad_fraction"):
        Videos(root=tmp_path).load()
    excluded = Videos(root=tmp_path, max_bad_fraction=0.9).load().excluded
    assert [reason for _, reason in excluded] == [
        "empty",
        "missing",
        "its name is not UTF-8 text",
        "not a regular file",
    ]


def test_a_class_may_be_called_train(tmp_path):
    assert Videos(root=folder(tmp_path, "bus/a.mp4", "train/b.mp4")).load().classes == ["bus", "train"]


def test_folds_are_as_even_as_scikit_learns_and_do_not_depend_on_the_items_order():
    random = np.random.RandomState(0)
    groups = np.repeat(np.arange(60), random.geometric(0.2, 60))
    labels = (random.rand(len(groups)) < random.beta(0.3, 0.3, 60)[groups]).astype(int)
    names, classes = groups.astype(str).tolist(), labels.astype(str).tolist()

    def unevenness(folds):
        return max(np.ptp([np.count_nonzero(labels[fold] == label) for fold in folds]) for label in (0, 1))

    theirs = [fold for _, fold in StratifiedGroupKFold(5).split(groups, labels, groups)]
    ours = [held_out(names, classes, 0.2, 0, fold) for fold in range(5)]
    assert unevenness(ours) <= max(unevenness(theirs), 2)
    assert held_out(names[::-1], classes[::-1], 0.2, 0, 3) == ours[3][::-1]
    assert held_out(names, classes, 0.2, 1, 3) not in ours


def test_files_beside_the_split_folders_are_not_trained_on(tmp_path, caplog):
    folder(tmp_path, "train/a.mp4", "eval/b.mp4", "raw/c.mp4")
    assert contents(Videos(root=tmp_path).load()) == {"train": {"train/a.mp4": -1}, "val": {"eval/b.mp4": -1}}
    assert "raw/c.mp4" in caplog.text


def test_groups_of_mixed_labels_keep_the_fraction():
    entries = [Entry(f"{video}.mp4", str((video + part) % 10)) for video in range(20) for part in range(5)]
    assert sum(held_out([entry.path for entry in entries], [entry.label for entry in entries], 0.2, 0, None)) == 20


@pytest.mark.parametrize("names", [("train_set", "val_set"), ("Training Data", "validation-2024")])
def test_split_folders_may_have_longer_names(tmp_path, names):
    splits = Videos(root=folder(tmp_path, *(f"{split}/{label}/1.mp4" for split in names for label in "ab"))).load()
    assert splits.classes == ["a", "b"]
    assert [splits[split].path(0) for split in ("train", "val")] == [f"{name}/a/1.mp4" for name in names]
