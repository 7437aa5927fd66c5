"""`clipline evaluate` says how sure a score is, and whether it differs from another run's."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from pipeline.training.intervals import bootstrap
from tests.helpers import clipline, lines, read_json, summary, train, write_classes

ARRAYS = ["experiment=descriptors", "data.root=data", "model=linear", "sampler.clips_per_video=1", "epochs=2"]


@pytest.fixture(autouse=True)
def enough_resamples(few_resamples, monkeypatch):
    monkeypatch.setattr("pipeline.training.intervals.RESAMPLES", 300)


def test_groups_are_resampled_whole():
    means = np.random.RandomState(0).randn(30)
    values, groups = means.repeat(20), np.arange(30).repeat(20)  # the items of a group add nothing to one another
    found = bootstrap(groups, lambda rows: {"mean": float(values[rows].mean()), "fixed": 1.0})
    assert found.bounds.keys() == {"mean"}
    assert found.bounds["mean"] == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval(), abs=0.08)
    assert bootstrap(groups[:80], lambda rows: {"mean": float(values[rows].mean())}) == (4, {})


def test_evaluate_gives_intervals_and_the_paired_difference_on_items_that_neither_trained_on(capsys):
    write_classes(60)
    options = [*ARRAYS, "data.val_fraction=0.5", r"data.group_pattern=(\w/\d)"]
    good = train("good", *ARRAYS, "data.val_fraction=0.5", "optimizer.lr=0.3")
    poor = train("poor", *ARRAYS, "data.val_fraction=0.5", "optimizer.lr=0", "data.split_seed=1")
    assert f"best.pt is from step {summary(good)['best_step']}" in capsys.readouterr().out
    clipline("evaluate", good, "--against", poor, "--output", "both")
    clipline("evaluate", poor, "--checkpoint", "last", "--output", "poor_alone")
    metrics = read_json("both/metrics.json")
    low, high = metrics["intervals"]["top1"]
    assert high - low == pytest.approx(2 * 2 * np.sqrt(metrics["top1"] * (1 - metrics["top1"]) / 60), rel=0.3)
    hits = [
        {row["path"]: row["label"] == row["prediction"] for row in lines(Path(folder, "predictions.jsonl"))}
        for folder in ("both", "poor_alone")
    ]
    common = hits[0].keys() & hits[1].keys()
    against = metrics["against"]
    assert against["items"] == len(common) < 60
    assert against["differences"]["top1"] == pytest.approx(np.mean([hits[0][path] - hits[1][path] for path in common]))
    assert against["intervals"]["loss"][1] < 0 and ": better" in capsys.readouterr().out
    clipline("evaluate", train("grouped", *options), "--output", "in_groups")
    assert read_json("in_groups/metrics.json")["groups"] < 30
