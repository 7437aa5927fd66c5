"""`hydra/sweeper=search`, and jobs side by side."""

import signal
from pathlib import Path

import pytest
import yaml
from joblib.externals.loky import reusable_executor

import pipeline
from tests.helpers import (
    REPOSITORY,
    clipline,
    killed_at,
    lines,
    read_json,
    refusal,
    summary,
    table_rows,
    train,
    write_classes,
)

ARRAYS = ["experiment=descriptors", "data.root=data", "model=linear", "sampler.clips_per_video=1", "batch_size=12"]
SEARCH = ["train", "-m", "hydra/sweeper=search", *ARRAYS, "epochs=3", "best_metric=val_loss"]
RATES = "optimizer.lr=tag(log, interval(1e-4, 1))"


@pytest.fixture(autouse=True)
def no_reports_of_runs(monkeypatch):
    monkeypatch.setattr("pipeline.app.train.write_report", str)


@pytest.mark.slow
def test_a_search_is_killed_continued_and_extended_and_its_winner_is_the_best(capsys):
    write_classes(15, ["train/", "test/"])
    command = [*SEARCH, RATES, "optimizer.decay=choice(constant,cosine)"]
    for steps in (4, 8, 9):  # a trial has 6 steps, and saves after every 2
        assert killed_at(steps, [*command, "hydra.sweeper.n_trials=4"]) == -signal.SIGKILL
    (sweep,) = Path("outputs").iterdir()
    done = (sweep / "0/metrics.jsonl").read_bytes()
    clipline(*command, "hydra.sweeper.n_trials=8")
    said = capsys.readouterr().out
    assert (sweep / "0/metrics.jsonl").read_bytes() == done
    assert [start["step"] for start in read_json(sweep / "0/run.json")["starts"]] == [0, 2]

    jobs = table_rows(sweep / "jobs.csv")
    assert len(jobs) == 8 and {row["status"] for row in jobs} == {"finished", "pruned"}
    best = min((row for row in jobs if row["val_loss"]), key=lambda row: float(row["val_loss"]))
    chosen = yaml.safe_load((sweep / "best.yaml").read_text())
    assert chosen == {"optimizer.lr": float(best["optimizer.lr"]), "optimizer.decay": best["optimizer.decay"]}
    alone = train("alone", *ARRAYS, "epochs=3", *(f"{key}={value}" for key, value in chosen.items()))
    assert summary(alone)["val_loss"] == float(best["val_loss"]) == float(table_rows(sweep / "study.csv")[0]["mean"])
    clipline("evaluate", alone, "--split", "test", "--checkpoint", "last", "--output", "test")
    assert "optimistic" in said and f"has loss {read_json('test/metrics.json')['loss']:.4g}" in " ".join(said.split())
    assert "seed was 0, and is now 1" in refusal(*command, "seed=1", f"hydra.sweep.dir={sweep}")
    assert "callbacks.ema" in refusal(*command, "callbacks=[ema]", f"hydra.sweep.dir={sweep}")


def test_a_search_repeats_each_trial_over_folds_and_takes_the_highest_accuracy():
    write_classes(10)
    search = ["train", "-m", "hydra/sweeper=search", "hydra.sweeper.n_trials=9", "hydra.sweep.dir=sweep"]
    clipline(*search, *ARRAYS, "epochs=1", "data.fold=0,1", "optimizer.lr=choice(0, 0.5)")
    first, second = table_rows("sweep/study.csv")  # each choice is tried once
    assert (first["runs"], second["runs"]) == ("2", "2") and float(first["mean"]) >= float(second["mean"])
    assert first["setting"] == f"optimizer.lr={yaml.safe_load(Path('sweep/best.yaml').read_text())['optimizer.lr']}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("seed=0,1", "nothing to search"), ("optimizer.lr=tag(log,interval(0,1))", "cannot be searched")],
)
def test_a_search_that_makes_no_sense_is_refused(overrides, message):
    assert message in refusal(*SEARCH, overrides)


def test_a_sweeper_that_would_find_the_worst_is_refused():
    from pipeline.app.commands.train import PastHydra, _require_direction
    from pipeline.app.config import resolved

    values = resolved(pipeline.compose())
    _require_direction(values, "maximize")
    with pytest.raises(PastHydra, match="direction=maximize"):
        _require_direction(values, "minimize")


@pytest.mark.slow
def test_joblib_runs_jobs_with_workers_side_by_side_on_one_index(small, plain_run, own_videos, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=sweep"]
    clipline("train", "-m", *small, f"data.root={own_videos}", "loader.num_workers=1", "seed=0,1", *launcher)
    reusable_executor._executor.shutdown()  # joblib keeps its processes for its next call
    assert lines("sweep/0/items.jsonl") == lines("sweep/1/items.jsonl")
    clipline("diff", "sweep/0", plain_run)
