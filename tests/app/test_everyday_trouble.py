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
from tests.helpers import clipline, exit_code, forked, lines, refusal, summary, train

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
    from pipeline.app.run_folder import saved_config

    run = train("run", "data=folder", f"data.root={videos}", "clip=whole", "fields=[second]", *QUICK, "epochs=0")
    assert list(saved_config(run, ["clip=segments"])["fields"]) == ["second"]
    assert list(saved_config(run, ["fields=[]"])["fields"]) == ["lengths"]


@pytest.mark.parametrize(
    ("task", "metric", "mode"), [("classification", "val_top1", "min"), ("regression", "val_loss", "max")]
)
def test_best_mode_alone_is_for_the_tasks_own_metric(task, metric, mode, capsys):
    Path("t.csv").write_text("\n".join(f"{item},{item % 4}" for item in range(40)))
    for item in range(40):
        np.save(f"{item}.npy", np.full((8, 2), item % 4 + item / 100, np.float32))
    overrides = [
        "experiment=descriptors",
        "data.root=.",
        "data.annotations=t.csv",
        f"task={task}",
        "loader.num_workers=0",
    ]
    run = train("run", *overrides, "epochs=5", "steps_per_epoch=6", "optimizer.lr=0.003", f"best_mode={mode}")
    values = [line[metric] for line in lines(run / "metrics.jsonl") if line["split"] == "val"]
    best = torch.load(run / "checkpoints/best.pt")["epoch"] - 1
    assert min(values) < max(values)
    assert values[best] == {"min": min, "max": max}[mode](values)
    assert f"so it is for {metric}" in capsys.readouterr().err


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


@pytest.mark.parametrize("command", ["train", "predict", "check"])
def test_a_closed_pipe_is_no_traceback_and_costs_no_run(command, plain_run, videos):
    data = ["data=folder", f"data.root={videos}", *QUICK]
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
    assert "sampler.block=8 does not work with this choice of sampler" in refusal(
        "check", "sampler=balanced", "++sampler.block=8"
    )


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
