"""A sweep is summed up by setting, with honest intervals."""

import csv
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from benchmarks.false_alarms import share_called_different
from pipeline.reporting.loader_race import loader_verdict
from pipeline.reporting.statistics import paired_difference
from pipeline.reporting.steady_speed import StepTimes
from tests.helpers import REPOSITORY, clipline, killed_at, refusal, summary, table_rows, write_classes

SWEEP = ["train", "-m", "experiment=descriptors", "data.root=data", "model=linear", "sampler.clips_per_video=1"]
SWEEP += ["epochs=2", "batch_size=8", "resume=auto"]


@pytest.fixture(autouse=True)
def classes(elsewhere, monkeypatch):
    write_classes(15)
    monkeypatch.setattr("pipeline.app.train.write_report", str)


def test_the_interval_is_nadeau_and_bengios_on_the_means_of_the_folds():
    runs = [[0.05, 0.07], [0.02, 0.0], [0.04, 0.06], [0.09, 0.05], [0.03, 0.03]]
    means = np.mean(runs, axis=1)
    found = paired_difference(runs, val_to_train=0.25, comparisons=3)
    assert found.mean == pytest.approx(0.044)
    assert found.margin == pytest.approx(stats.t.ppf(1 - 0.05 / 6, 4) * np.sqrt((1 / 5 + 1 / 4) * means.var(ddof=1)))
    assert not found.is_clear and 5 < found.needed < 10
    seeds = paired_difference([list(means)], val_to_train=0.25)
    assert seeds.mean + seeds.margin == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval().high)


def test_differences_that_agree_only_by_rounding_are_unclear():
    assert not paired_difference([[0.05, 0.05]], val_to_train=0.25, step=0.05).is_clear
    assert not paired_difference([[0.05, 0.05]], val_to_train=0.25).is_clear


@pytest.mark.parametrize("settings", [2, 6])
def test_equal_settings_are_seldom_called_different(settings):
    assert share_called_different(settings, studies=1000) <= 0.06


@pytest.mark.slow
def test_a_grid_that_is_killed_continued_and_extended_has_the_table_of_an_unbroken_one(capsys):
    grid = ["data.fold=0,1,2", "optimizer.lr=0.05,0"]
    clipline(*SWEEP, *grid, "hydra.sweep.dir=whole")
    said = capsys.readouterr().out.rpartition("report.html")[2]
    jobs = table_rows("whole/jobs.csv")
    scores = {(row["optimizer.lr"], row["data.fold"]): summary(Path("whole", row["job"]))["val_top1"] for row in jobs}
    differences = [scores["0", fold] - scores["0.05", fold] for fold in "012"]
    first, second = table_rows("whole/study.csv")
    assert [first[name] for name in ("setting", "runs", "verdict")] == ["optimizer.lr=0.05", "3", "reference"]
    assert float(first["mean"]) == pytest.approx(np.mean([scores["0.05", fold] for fold in "012"]))
    assert float(second["low"]) < float(second["difference"]) == pytest.approx(np.mean(differences))
    assert "same batches in each repeat" in said and "last epoch" in said and max(map(len, said.splitlines())) <= 100

    command = [*SWEEP, "data.fold=0,2", "optimizer.lr=0.05,0", "hydra.sweep.dir=broken"]
    for steps in (5, 6, 7):
        assert killed_at(steps, command) == -signal.SIGKILL
    clipline("report", "broken")
    assert [row["status"][:11] for row in table_rows("broken/jobs.csv")] == [
        *["finished"] * 2,
        "unfinished ",
        "not started",
    ]
    assert table_rows("broken/study.csv")[0]["runs"] == "1"
    done = Path("broken/0/metrics.jsonl").read_bytes()
    clipline(*SWEEP, *grid, "hydra.sweep.dir=broken")
    assert table_rows("broken/study.csv") == [first, second]
    assert Path("broken/0/metrics.jsonl").read_bytes() == done


def test_a_failed_job_is_shown_and_its_setting_gets_no_verdict(capsys, monkeypatch):
    monkeypatch.setattr("pipeline.reporting.charts.data_url", lambda figure: "")
    Path("sweep").mkdir()
    Path("sweep/jobs.csv").write_text("my own")
    refusal(*SWEEP, "epochs=1", "optimizer=sgd", "optimizer.lr=0.1,1e38,-1", "hydra.sweep.dir=sweep")
    said = capsys.readouterr().out
    assert "Job 1 (optimizer.lr=1e+38): failed: The loss is" in said and "Job 2 (optimizer.lr=-1): failed" in said
    assert [(row["runs"], row["verdict"]) for row in table_rows("sweep/study.csv")[1:]] == [("0", "unclear")] * 2
    assert Path("sweep/jobs.csv.1.bak").read_text() == "my own"


def test_study_over_names_further_repeats_and_unlike_runs_are_never_averaged(monkeypatch):
    monkeypatch.setattr("pipeline.reporting.charts.data_url", lambda figure: "")
    for number in (1, 2):
        rows = [(path.relative_to("data"), path.parent.name) for path in sorted(Path("data").glob("*/*"))]
        with open(f"={number}.csv", "w", newline="") as file:
            split = ["val" if at % 3 == number else "train" for at in range(len(rows))]
            csv.writer(file).writerows([("path", "label", "split"), *((*row, side) for row, side in zip(rows, split))])
    command = [*SWEEP, "epochs=1", "study.over=[data.annotations]", "hydra.sweep.dir=sweep"]
    clipline(*command, "data.annotations=choice(=1.csv, =2.csv)")
    assert [(row["setting"], row["runs"]) for row in table_rows("sweep/study.csv")] == [("as given", "2")]
    assert [row["data.annotations"] for row in table_rows("sweep/jobs.csv")] == ["'=1.csv", "'=2.csv"]
    config = Path("sweep/1/.hydra/config.yaml")
    config.write_text(config.read_text().replace("lr: 0.003", "lr: 0.5"))  # as if a YAML file had changed in between
    clipline("report", "sweep")
    assert [row["setting"] for row in table_rows("sweep/study.csv")] == ["optimizer.lr=0.003", "optimizer.lr=0.5"]


def test_runs_of_an_earlier_release_are_summed_up_too():
    for name in ("half", "whole"):
        shutil.copytree(REPOSITORY / "tests/golden/0.1.0/video" / name, f"sweep/{name}")
    clipline("report", "sweep")
    means = [float(row["mean"]) for row in table_rows("sweep/study.csv")]
    assert means == [summary(Path("sweep", name))["val_top1"] for name in ("half", "whole")]
    assert Path("sweep/report.html").read_text().count("image/svg") == 4


def timed(setting, seconds, waiting=0.9):
    times = StepTimes()
    for step, each in enumerate(seconds):
        times.add({"epoch": step // 2, "clips": 10, "seconds": each, "data_wait": waiting * each})
    figures = times.steady_figures(2) | {"steps": 10 * len(seconds), "cache_misses": 1, "data_digest": ""}
    record = {"steps_per_pass": 20, "tuning": {"cache": "frames"}}
    return SimpleNamespace(status="finished", setting=setting, summary=figures, record=record, repeat=(), values={})


def test_the_job_that_fills_a_cache_is_not_called_slow():
    steady = [0.1, 0.11, 0.1, 0.09, 0.11, 0.1, 0.1, 0.1]
    filling, warm = timed("loader=a", [3, 2, *steady]), timed("loader=b", [0.1, 0.1, *steady])
    assert filling.summary["startup_seconds"] == pytest.approx(4.8, abs=0.01)
    assert "cannot be told apart" in loader_verdict([filling, warm])
    slow = timed("loader=c", [2 * each for each in [0.1, 0.1, *steady]])
    assert loader_verdict([slow, filling]) == "Use loader=a, which is 2.0 times as fast as loader=c."
    quicker = timed("loader=d", [0.99 * each for each in [0.1, 0.1, *steady]])
    assert loader_verdict([filling, quicker, slow]).startswith("Use loader=a, which cannot be told from the fastest")
    assert "The model" in loader_verdict([timed("loader=a", steady, 0.01), timed("loader=b", steady, 0.02)])
    assert "cache was filling" in loader_verdict([timed("loader=a", [3, 2, 2]), timed("loader=b", steady[:3])])
    slow.record["tuning"]["cache"] = "none"
    assert "auto chose another cache" in loader_verdict([slow, filling])


def test_repeats_that_change_nothing_are_no_evidence(monkeypatch):
    monkeypatch.setattr("pipeline.reporting.report.write_report", lambda folder, results: results.write_tables())
    shutil.rmtree("data")
    write_classes(10, ["train/", "val/"])
    clipline(*SWEEP, "epochs=1", "data.split_seed=0,1,2", "optimizer.lr=0.3,0", "hydra.sweep.dir=sweep")
    row = table_rows("sweep/study.csv")[1]
    assert float(row["difference"]) < -0.1 and (row["low"], row["verdict"]) == ("", "unclear")


def test_more_epochs_continue_a_job_only_where_a_new_run_would_be_the_same(monkeypatch):
    monkeypatch.setattr("pipeline.reporting.report.write_report", lambda folder, results: results.write_tables())
    for epochs in (1, 2):
        clipline(*SWEEP, f"epochs={epochs}", "optimizer.decay=cosine,constant", "hydra.sweep.dir=sweep")
    expected = [
        "optimizer.decay=cosine epochs=2",
        "optimizer.decay=cosine epochs=1",
        "optimizer.decay=constant epochs=2",
    ]
    assert sorted(row["setting"] for row in table_rows("sweep/study.csv")) == sorted(expected)


def test_a_regression_is_compared_by_its_error_and_never_by_two_kinds_of_loss(monkeypatch):
    monkeypatch.setattr("pipeline.reporting.report.write_report", lambda folder, results: results.write_tables())
    rows = [f"{path.relative_to('data')},{np.load(path)[0, 0]:.3f}" for path in Path("data").glob("*/*")]
    Path("table.csv").write_text("\n".join(["path,size", *rows]))
    command = [*SWEEP, "epochs=1", "task=regression", "data.annotations=table.csv", "data.target=size"]
    clipline(*command, "task.learnt_error=absolute,squared", "hydra.sweep.dir=errors")
    clipline(*command, "task.learnt_error=absolute,squared", "best_metric=val_loss", "hydra.sweep.dir=losses")
    by_error, by_loss = (table_rows(f"{name}/study.csv")[1] for name in ("errors", "losses"))
    assert (by_error["metric"], bool(by_error["difference"]), by_loss["difference"]) == ("val_mae", True, "")
