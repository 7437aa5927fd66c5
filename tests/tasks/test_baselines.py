"""Each trivial baseline, against scikit-learn's dummies. Those of trained tasks are checked in test_tasks.py."""

import json
import shutil
from dataclasses import replace
from functools import partial

import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, average_precision_score, f1_score

from pipeline.tasks.classification import Classification
from pipeline.tasks.evaluation import Results
from pipeline.tasks.multilabel import Multilabel
from pipeline.training.monitor import Monitor
from tests.helpers import REPOSITORY, clipline, made_up_catalog, summary, train, write_rows
from tests.training.test_distributed import on_ranks


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_class_baselines_are_those_of_the_commonest_class_whatever_the_model_says(items):
    true, said = np.array(items).T
    catalog = made_up_catalog([1] * (len(true) + 4), [*true, 0, 1, 2, 3])  # the last four are not scored
    found = Classification().metrics(Results(catalog, {}, np.arange(len(true)), np.eye(4, dtype="f4")[said]))
    dummy = DummyClassifier(strategy="most_frequent").fit(true, true).predict(true)
    assert found["baseline_top1"] == pytest.approx(accuracy_score(true, dummy))
    assert found["baseline_macro_f1"] == pytest.approx(f1_score(true, dummy, average="macro"))


def test_the_baseline_of_tags_is_that_of_one_score_for_all_items():
    random = np.random.default_rng(0)
    true = random.random((40, 3)) < [0.1, 0.3, 0.8]
    catalog = replace(made_up_catalog([1] * 40, ["a", "b", "c", "c"] * 10), columns={"labels": true})
    found = Multilabel().metrics(Results(catalog, {}, np.arange(40), random.random((40, 3))))
    assert found["baseline_map"] == pytest.approx(average_precision_score(true, np.ones((40, 3))))


@pytest.fixture
def rows(tmp_path, nest):
    """A mix of two NetCDF datasets with two targets a row, some of them missing. Returns those of the validation."""
    random, targets = np.random.default_rng(0), {}
    for name, scale in [("near", 1), ("far", 10)]:
        targets[name] = (random.exponential([scale, 3], (300, 2))).astype("f4")
        targets[name][::7, 0] = np.nan
        (tmp_path / name).mkdir()
        for split in ("train", "val"):
            with netCDF4.Dataset(write_rows(tmp_path / name / split, [300]) / "00.nc", "a") as file:
                file.createVariable("z", "f4", ("sample", "feature"))[:] = targets[name]
                file.title = split  # or the two would be copies
    keys = {"_target_": "pipeline.catalog.sources.netcdf.NetCDF", "variable": "x", "target": "z"}
    nest(**{name: keys | {"root": str(tmp_path / name)} for name in targets})
    return targets


ON_ROWS = ["experiment=netcdf", "data=mine", "epochs=1", "steps_per_epoch=1", "batch_size=599", "loader.num_workers=0"]


def error_of_the_mean(targets):
    return np.nansum(np.abs(targets - np.nanmean(targets, 0))) / targets.size


def test_the_baseline_of_rows_is_the_error_of_their_mean_in_each_part_of_a_mix(rows):
    found = summary(train("run", *ON_ROWS))
    assert found["val_baseline_mae"] == pytest.approx(error_of_the_mean(np.vstack(list(rows.values()))), rel=1e-5)
    for name, targets in rows.items():
        assert found[f"val_baseline_mae/{name}"] == pytest.approx(error_of_the_mean(targets), rel=1e-5)


@pytest.mark.slow
def test_a_sample_of_many_rows_is_the_same_on_any_ranks(rows, monkeypatch, tmp_path):
    monkeypatch.setattr("pipeline.tasks.row_evaluation.MOST_NUMBERS", 1)
    alone = summary(train("alone", *ON_ROWS))
    on_ranks(2, train, "shared", *ON_ROWS)  # the last batch has one row, so one rank has none
    names = ["val_baseline_mae", "val_baseline_mae/near", "val_baseline_mae/far"]
    assert [summary(tmp_path / "shared")[name] for name in names] == [alone[name] for name in names]
    whole = error_of_the_mean(np.vstack(list(rows.values())))
    assert 1e-4 < abs(alone["val_baseline_mae"] / whole - 1) < 0.15


def test_a_run_that_recorded_no_baseline_gets_one_from_evaluate(tmp_path, capsys):
    shutil.copytree(REPOSITORY / "tests/golden/0.1.0", tmp_path, dirs_exist_ok=True)
    clipline("evaluate", "descriptors/half", "--output", "out")
    found = json.loads((tmp_path / "out/metrics.json").read_text())
    shown = capsys.readouterr().out
    assert f"top1 {found['top1']:.4g} (baseline 0.5)" in shown
    assert "top5" in found
    assert "top5" not in shown


def test_a_goal_that_is_an_error_is_best_when_lowest():
    class Calibrated(Classification):
        goal, errors = "brier", ("brier",)

    scores = [{"brier": value, "top1": value, "loss": 1.0} for value in (0.78, 0.82, 0.77)]
    assert max(scores, key=partial(Monitor().sort_key, Calibrated())) is scores[2]
    assert max(scores, key=partial(Monitor().sort_key, Classification())) is scores[1]
