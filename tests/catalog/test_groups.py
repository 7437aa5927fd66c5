"""A split that we make keeps a source's clips together, or says that it has not."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from pipeline import UserError
from pipeline.catalog.labels import NoLabels, OneClass
from pipeline.catalog.sources.descriptors import Descriptors
from tests.helpers import lines, refusal, train

QUICK = ["experiment=descriptors", "data.root=data", "model=none", "epochs=1", "loader.num_workers=0"]


def write(names):
    """`names` has the number that each file holds, so equal numbers make identical files."""
    for name, number in names.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"data/{name}.npy", np.full((8, 2), number, np.float32))


def on_both_sides(run, source_of):
    items = lines(run / "items.jsonl")
    train, val = ({source_of(item) for item in items if item["split"] == split} for split in ("train", "val"))
    assert val
    return train & val


@pytest.mark.parametrize("form", ["v_{0}_g{1:02}_c{2:02}", "{0}{1} Part {2}", "{0}-{1}-clip{2}", "{0}cam{1}_{2:03}"])
@pytest.mark.slow
def test_training_warns_of_numbered_parts_and_its_override_keeps_them_together(form, capsys):
    sources = {
        f"{label}/{form.format(label, n, part)}": (label, n) for label in "ab" for n in range(5) for part in range(4)
    }
    write({name: number for number, name in enumerate(sources)})

    def source_of(item):
        return sources[item["path"].removesuffix(".npy")]

    assert on_both_sides(train("leaky", *QUICK), source_of)
    (warning,) = capsys.readouterr().err.splitlines()
    assert [warning.removeprefix("Warning: ")] == json.loads(Path("leaky/run.json").read_text())["notes"]
    assert not on_both_sides(train("tight", *QUICK, *shlex.split(warning.partition("add: ")[2])), source_of)
    assert not capsys.readouterr().err


def test_training_warns_of_identical_files_and_its_override_keeps_them_together(capsys):
    write({f"{label}/{n}{copy}": f"{n}{ord(label)}" for label in "ab" for n in range(5) for copy in ("x", "y", "z")})
    assert on_both_sides(train("leaky", *QUICK), lambda item: item["fingerprint"])
    (warning,) = capsys.readouterr().err.splitlines()
    assert "are identical to a training file" in warning
    assert not on_both_sides(train("tight", *QUICK, warning.partition("add: ")[2]), lambda item: item["fingerprint"])
    assert not capsys.readouterr().err


def test_copies_join_the_groups_that_hold_them():
    write({f"a/{group}_{part}": 2 * group + part - group % 2 for group in range(10) for part in range(2)})
    for seed in range(4):  # groups 0 and 1 share a file, and so do 2 and 3, ...
        source = Descriptors(root="data", group_pattern=r"(\d)_", group_copies=True, split_seed=seed, index_workers=0)
        val = source.load()["val"]
        assert (len(val), len({int(val.path(item)[2]) // 2 for item in range(4)})) == (4, 1)


@pytest.mark.parametrize("form", ["{0}/{0}_{1:03}", "{0}/IMG_{2:04}", "{0}/clip_{1}", "{0}/{1}", "{0}/{3}_{2}"])
def test_files_that_are_merely_counted_get_no_warning(form, caplog):
    names = [(label, n) for label in "ab" for n in range(20)]
    write({form.format(label, n, at, ["VID", "MOV"][n % 2]): at for at, (label, n) in enumerate(names)})
    for labels in (OneClass(), NoLabels()):
        assert len(Descriptors(root="data", labels=labels, index_workers=0).load()["val"]) == 8
    assert not caplog.text


def test_a_pattern_that_cannot_work_is_refused_and_one_that_misses_files_says_so(caplog):
    write({"a/x_c1": 1, "a/y": 2})
    assert "put brackets" in refusal("check", *QUICK, "data.group_pattern=_c")
    assert "not a regular expression" in refusal("check", *QUICK, "data.group_pattern=(.*_c")
    with pytest.raises(UserError, match="captures nothing in any path"):
        Descriptors(root="data", group_pattern="(g)").load()
    Descriptors(root="data", group_pattern="(.*)_c").load()
    assert "captures nothing in 1 paths, such as a/y.npy" in caplog.text
