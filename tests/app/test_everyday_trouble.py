"""Settings that must not be ignored, and mishaps that must not end in a traceback."""

import os
import shutil
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.tasks.classification import Classification
from tests.helpers import clipline, exit_code, forked, refusal, summary, train

QUICK = ["epochs=1", "loader.num_workers=0", "collate.size=16", "model.width=4", "sampler.clips_per_video=1"]


def test_evaluating_whole_items_scores_no_padding(plain_run):
    def scores(name, *overrides):
        clipline("evaluate", plain_run, "--split", "all", "--crops", 1, "--output", name, *overrides)
        return np.load(f"{name}/scores.npy")

    alone = scores("alone", "clip=whole", "batch_size=1", "loader.num_workers=0")
    for overrides in ([], ["fields=[]"]):
        together = scores("together", "clip=whole", *overrides, "batch_size=12", "loader.num_workers=0")
        assert together == pytest.approx(alone, abs=1e-5)


def test_the_lengths_go_when_whole_items_do(videos):
    from pipeline.app.config import saved_config

    run = train("run", "data=folder", f"data.root={videos}", "clip=whole", "fields=[second]", *QUICK, "epochs=0")
    assert list(saved_config(run, ["clip=segments"])["fields"]) == ["second"]
    assert list(saved_config(run, ["fields=[]"])["fields"]) == ["lengths"]


def test_best_mode_alone_chooses_the_metric(monkeypatch):
    def best_epoch(run, *overrides):
        figures = iter([{"loss": 2.0, "top1": 0.2}, {"loss": 0.1, "top1": 0.5}, {"loss": 1.0, "top1": 0.9}])
        monkeypatch.setattr(Classification, "metrics", lambda self, results: next(figures))
        data = ["data=generated", "collate=stack", "model=mlp", "loader.num_workers=0", "val_steps_per_epoch=1"]
        return torch.load(train(run, *data, "steps_per_epoch=1", "epochs=3", *overrides) / "checkpoints/best.pt")[
            "epoch"
        ]

    assert [best_epoch("a"), best_epoch("b", "best_mode=min"), best_epoch("c", "best_mode=max")] == [3, 2, 3]
    assert "needs a metric" in refusal("train", "experiment=netcdf", "best_mode=max")


def test_parts_of_a_batch_that_leave_mixup_no_partner_are_named(videos, capsys):
    overrides = ["data=folder", f"data.root={videos}", *QUICK, "epochs=0", "task.mixup_alpha=1", "batch_size=8"]
    overrides += ["sampler.clips_per_video=4", "sampler.clips_together=4"]
    train("whole", *overrides)
    assert "Mixup" not in capsys.readouterr().err
    train("halves", *overrides, "accumulate=2")
    assert "lower accumulate" in capsys.readouterr().err


def test_a_file_too_long_to_predict_gets_advice_that_predict_takes(videos, monkeypatch):
    run = train("run", "data=folder", f"data.root={videos}", "clip=whole", *QUICK)
    monkeypatch.setattr("pipeline.common.machine.memory_limit", lambda: 400_000)
    monkeypatch.setattr("pipeline.loading.filler.MOST_HELD", 100_000)
    assert "--views 1 --crops 1" in refusal("predict", run, videos / "up/000.mp4", "--views", 100)
    clipline("predict", run, videos / "up/000.mp4", "--views", 1, "--crops", 1)


@pytest.mark.slow
def test_a_dollar_and_braces_may_be_in_any_path(videos, monkeypatch):
    shutil.copytree(videos, "here${x}/clips${y}")
    monkeypatch.chdir("here${x}")
    overrides = ["data=folder", "data.root=clips${y}", *QUICK]
    clipline("train", *overrides)
    (run,) = Path("outputs").iterdir()
    for command in ("replay", "evaluate"):
        clipline(command, run)
    clipline("train", *overrides, f"resume={run.absolute()}", "epochs=2", "hydra.run.dir=next")
    clipline("train", "-m", *overrides, "seed=1,2")
    assert len(list(Path("outputs").glob("*/[01]/summary.json"))) == 2
    for epochs in (1, 2):
        assert (
            pipeline.train(pipeline.compose(*overrides, "resume=auto", f"epochs={epochs}"), "a${z}")["steps"] == epochs
        )
    assert summary(Path("next"))["steps"] == 2
    assert "put a backslash" in refusal("check", "data=folder", "data.root=missing${y}")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "sweep", "predict", "check"])
def test_a_closed_pipe_is_no_traceback_and_costs_no_run(command, plain_run, videos):
    data = ["data=folder", f"data.root={videos}", *QUICK]
    if command == "sweep":
        command, data = "train", [*data, "-m", "hydra.sweep.dir=.", "hydra.sweep.subdir=run"]
    arguments = {"train": [*data, "hydra.run.dir=run"], "predict": [plain_run, videos / "up"], "check": data}[command]

    def into_a_closed_pipe():
        reading, writing = os.pipe()
        os.close(reading)
        with os.fdopen(writing, "w") as sys.stdout, open("errors", "w") as sys.stderr:
            clipline(command, *arguments)

    assert exit_code(forked(into_a_closed_pipe)) == (141 if command == "predict" else 0)
    assert Path("errors").read_text() == ""
    assert command != "train" or "Done" in Path("run/train.log").read_text()


def test_a_key_that_a_choice_cannot_take_is_said_so():
    assert "the key block does not work with this choice" in refusal("check", "sampler=stream", "++sampler.block=8")
    assert "sampler=balanced, buckets, per_video, weighted" in refusal("check", "sampler=stream", "sampler.block=8")


def test_a_resume_clears_away_the_weights_that_a_kill_left_half_written():
    overrides = ["data=generated", "collate=stack", "model=mlp", "sampler=weighted", "callbacks=[hard_examples]"]
    overrides += ["loader.num_workers=0", "steps_per_epoch=2", "val_steps_per_epoch=1", "resume=auto"]
    run = train("run", *overrides, "epochs=1")
    left, being_written = (run / f"weights/.epoch2.npz.{uuid.uuid4().hex}" for _ in range(2))
    left.touch()
    being_written.touch()
    os.utime(left, (0, 0))
    train("run", *overrides, "epochs=2")
    assert (left.exists(), being_written.exists()) == (False, True)
