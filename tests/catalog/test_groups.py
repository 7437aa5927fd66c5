"""A split that we make keeps a source's clips together."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from pipeline import UserError
from pipeline.catalog.copies.listed import NearCopies
from pipeline.catalog.items import Item
from pipeline.catalog.labels import NoLabels, OneClass
from pipeline.catalog.sources.descriptors import Descriptors
from pipeline.records import Entry, FileIndex, StoredIndex
from tests.helpers import ARRAYS, lines, paths_in, read_json, refusal, train
from tests.helpers import write_arrays as write

QUICK = [*ARRAYS, "model=none", "loader.num_workers=0"]


def on_both_sides(run, source_of):
    items = lines(run / "items.jsonl")
    train, val = ({source_of(item) for item in items if item["split"] == split} for split in ("train", "val"))
    assert val
    return train & val


@pytest.mark.parametrize("form", ["v_{0}_g{1:02}_c{2:02}", "{0}{1} Part {2}", "{0}-{1}-clip{2}", "{0}cam{1}_{2:03}"])
def test_numbered_parts_stay_together(form):
    sources = {
        f"{label}/{form.format(label, n, part)}": (label, n) for label in "ab" for n in range(5) for part in range(4)
    }
    write(list(sources))

    def source_of(item):
        return sources[item["path"].removesuffix(".npy")]

    run = train("run", *QUICK)
    assert not on_both_sides(run, source_of)
    assert len(paths_in(run, "val")) == 8
    assert "data.group_parts" in read_json(run / "run.json")["notes"][0]
    assert on_both_sides(train("apart", *QUICK, "data.group_parts=false"), source_of)


def test_a_class_that_is_only_counted_is_split_though_another_has_recordings():
    write([*(f"a/cam{camera}_{n}" for camera in range(5) for n in range(2)), *(f"b/b_{n}" for n in range(10))])
    assert sorted(path[0] for path in paths_in(train("run", *QUICK), "val")) == list("aabb")


def test_identical_files_stay_together():
    write({f"{label}/{n}{copy}": f"{n}{ord(label)}" for label in "ab" for n in range(5) for copy in ("x", "y", "z")})
    run = train("run", *QUICK)
    assert not on_both_sides(run, lambda item: Path("data", item["path"]).read_bytes())
    assert (len(paths_in(run, "train")), len(paths_in(run, "val"))) == (24, 6)


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 4), min_size=1, max_size=12))
def test_groups_are_joined_exactly_where_their_items_share_a_frame(rows):
    from pipeline.catalog.known import Footage, span_of
    from pipeline.catalog.leaks import with_copies_joined

    items = [
        Item(Entry(str(file % 3), group=str(group)), StoredIndex("", str(file % 3), FileIndex(11)), first, length + 1)
        for file, group, first, length in rows
    ]
    frames = [{(item.entry.path, frame) for frame in range(item.first, item.first + item.length)} for item in items]
    groups = [item.entry.group for item in items]
    related = [[a == b or bool(own & other) for b, other in zip(groups, frames)] for a, own in zip(groups, frames)]
    truth = connected_components(np.array(related))[1]
    joined = with_copies_joined(items, groups, NearCopies())
    assert [[a == b for a in joined] for b in joined] == [[a == b for a in truth] for b in truth]
    found = Footage(map(span_of, items[1:])).overlapping(span_of(items[0]))
    assert bool(found) == any(frames[0] & other for other in frames[1:])


def test_copies_join_the_groups_that_hold_them():
    write({f"a/{group}_{part}": 2 * group + part - group % 2 for group in range(10) for part in range(2)})
    for seed in range(4):  # groups 0 and 1 share a file, and so do 2 and 3, ...
        source = Descriptors(root="data", group_pattern=r"(\d)_", split_seed=seed, index_workers=0)
        val = source.load()["val"]
        assert (len(val), len({int(val.path(item)[2]) // 2 for item in range(4)})) == (4, 1)


@pytest.mark.parametrize("form", ["{0}/{0}_{1:03}", "{0}/IMG_{2:04}", "{0}/clip_{1}", "{0}/{1}", "{0}/{3}_{2}"])
def test_files_that_are_merely_counted_are_not_grouped(form, caplog):
    names = [(label, n) for label in "ab" for n in range(20)]
    write({form.format(label, n, at, ["VID", "MOV"][n % 2]): at for at, (label, n) in enumerate(names)})
    for labels in (OneClass(), NoLabels()):
        assert len(Descriptors(root="data", labels=labels, index_workers=0).load()["val"]) == 8
    assert not caplog.text


def test_a_pattern_that_cannot_work_is_refused_and_one_that_misses_files_says_so():
    write({"a/x_c1": 1, "a/y": 2})
    assert "put brackets" in refusal("check", *QUICK, "data.group_pattern=_c")
    assert "not a regular expression" in refusal("check", *QUICK, "data.group_pattern=(.*_c")
    with pytest.raises(UserError, match="captures nothing in any path"):
        Descriptors(root="data", group_pattern="(g)").load()
    with pytest.raises(UserError, match=r"does not match 1 paths, such as a/y.npy"):
        Descriptors(root="data", group_pattern="(.*)_c").load()
    assert len(Descriptors(root="data", group_pattern="(.*)_c|$").load(["all"])["all"]) == 2
