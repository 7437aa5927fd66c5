"""A score comes from the settings that are shown beside it, and covers its whole split."""

import os
import pkgutil
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import pipeline
from pipeline.tasks.classification import Classification
from pipeline.training.loop import Loop
from tests import episodes
from tests.helpers import (
    ARRAYS,
    clipline,
    exit_code,
    forked,
    in_classes,
    paths_in,
    read_json,
    refusal,
    snapshot,
    summary,
    train,
    write_arrays,
)

SWEEP = ["train", "-m", *ARRAYS, "loader.num_workers=0"]
AGAIN = ["resume=auto", "hydra.sweep.dir=sweep"]
IMAGES = ["data=images", "data.root=images", "collate.size=8", "model.width=2", "epochs=1", "loader.num_workers=0"]


@pytest.fixture(autouse=True)
def arrays(elsewhere, monkeypatch):
    write_arrays(in_classes(5))
    monkeypatch.setattr("pipeline.app.train.write_report", str)
    monkeypatch.setattr("pipeline.reporting.report.write_report", lambda *folder: "")


def by_rate(sweep="sweep"):
    jobs = [path.parent for path in Path(sweep).glob("*/summary.json")]
    rates = [yaml.safe_load((job / ".hydra/config.yaml").read_text())["optimizer"]["lr"] for job in jobs]
    assert len(set(rates)) == len(rates)
    return dict(zip(rates, map(summary, jobs)))


def test_a_sweep_finds_its_jobs_again_by_their_settings(capsys):
    clipline(*SWEEP, "optimizer.lr=0.003,0.0003", *AGAIN)
    first = by_rate()
    capsys.readouterr()
    clipline(*SWEEP, "optimizer.lr=0.1,3e-3,0.0003", *AGAIN)
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("optimizer.lr=0.1 "))
    alone = summary(train("alone", *ARRAYS, "optimizer.lr=0.1"))
    assert f"{alone['val_top1']:.4g}" == row.split()[2]
    assert {rate: each["val_loss"] for rate, each in by_rate().items()} == {
        0.1: alone["val_loss"],
        **{rate: each["val_loss"] for rate, each in first.items()},
    }
    clipline(*SWEEP, "optimizer.lr=0.0003,0.1", "epochs=2", *AGAIN)
    assert {rate: each["epochs"] for rate, each in by_rate().items()} == {0.1: 2, 0.003: 1, 0.0003: 2}


def test_a_sweep_says_where_its_jobs_were_scored_on_other_items(capsys):
    clipline(*SWEEP, "optimizer.lr=0.1", *AGAIN)
    write_arrays(in_classes(10, start=50))
    clipline(*SWEEP, "optimizer.lr=0.2", *AGAIN)
    assert "validated on other items" in capsys.readouterr().out


def test_a_key_that_may_change_on_a_resume_tells_jobs_apart_where_it_is_swept():
    clipline(*SWEEP, "epochs=1,2", *AGAIN)
    clipline(*SWEEP, "epochs=3,2,1", *AGAIN)
    assert sorted(summary(path.parent)["epochs"] for path in Path("sweep").glob("*/summary.json")) == [1, 2, 3]


def test_an_interrupted_sweep_gives_advice_that_finishes_it(capfd):
    def interrupted():
        step = Loop._train_step

        def stopping(loop, batches):
            step(loop, batches)
            if loop.run.folder.name == "1":
                os.kill(os.getpid(), signal.SIGTERM)

        Loop._train_step = stopping
        clipline(*command)

    command = [*SWEEP, "seed=0,1,2", "epochs=2"]
    assert exit_code(forked(interrupted))
    clipline(*command, *shlex.split(re.search("To go on, add: (.*)", capfd.readouterr().err)[1]))
    assert [summary(path.parent)["epochs"] for path in Path("outputs").glob("*/*/summary.json")] == [2, 2, 2]


def test_a_run_records_which_settings_held_for_which_steps(capsys):
    run = train("run", *ARRAYS)
    again = ["train", *ARRAYS, "resume=auto", "hydra.run.dir=run"]
    before = snapshot(run)
    assert "optimizer.lr from 0.003 to 0.1" in refusal(*again, "optimizer.lr=0.1")
    assert "past epoch 0" in refusal(*again, "epochs=0")
    assert "model.weights was None" in refusal(*again, f"model.weights={train('other', *ARRAYS)}")
    assert snapshot(run) == before
    train(run, *ARRAYS, "resume=auto", "epochs=2", "optimizer.lr=0.1")
    start = read_json(run / "run.json")["starts"][1]
    assert (start["step"], start["changed"]["optimizer.lr"]) == (1, [0.003, 0.1])
    assert "Step 1 changed optimizer.lr from 0.003 to 0.1." in capsys.readouterr().out


def write_images(names):
    for number, name in enumerate(names):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.RandomState(number).randint(0, 255, (24, 24, 3), np.uint8)
        Image.fromarray(pixels).save(f"images/{name}.png")


def damage(pattern):
    """Their headers stay whole, so only decoding shows it."""
    for path in Path("images").glob(pattern):
        path.write_bytes(path.read_bytes()[:200])


def test_evaluate_stops_where_much_of_the_split_fails_to_decode_or_has_gone():
    write_images([*in_classes(2, "train/"), *in_classes(10, "val/")])
    run = train("run", *IMAGES)
    damage("val/a/[1-9].png")
    assert "45% of the val split is lost" in refusal("evaluate", run)
    assert not (run / "evaluations").exists()
    clipline("evaluate", run, "data.max_bad_fraction=0.5", "--output", "scores")
    assert read_json("scores/metrics.json")["scored_items"] == 11
    shutil.rmtree("images/val/a")
    assert "50% of the val split is lost" in refusal("evaluate", run)


def test_the_limit_on_bad_files_holds_for_each_split():
    write_images([*in_classes(10, "train/"), *in_classes(2, "val/")])
    for path in Path("images/val").glob("*/0.png"):
        path.write_text("no picture")
    for command in ("train", "check"):
        assert "2 of 4 val items (50%)" in refusal(command, *IMAGES)


@pytest.mark.parametrize("split", ["train", "val"])
def test_training_saves_and_stops_where_much_of_a_split_fails_to_decode(split):
    write_images([*in_classes(4, "train/"), *in_classes(4, "val/")])
    damage(f"{split}/a/*.png")
    assert f"50% of the {split} split is lost" in refusal("train", *IMAGES, "hydra.run.dir=run")
    assert f"50% of the {split} split is lost" in refusal("train", *IMAGES, "hydra.run.dir=run", "resume=auto")
    assert not Path("run/summary.json").exists()
    train("run", *IMAGES, "resume=auto", "data.max_bad_fraction=0.5")
    assert read_json("run/run.json")["starts"][-1]["step"] == 2


def test_a_validation_loader_stops_there_too():
    write_images([*in_classes(1, "train/"), *in_classes(4, "val/")])
    damage("val/a/*.png")
    with pytest.raises(pipeline.UserError, match="50% of the val split is lost"):
        list(pipeline.DataLoader(pipeline.compose(*IMAGES), "val"))


@pytest.mark.parametrize("reduce", [lambda loss: loss.mean(), lambda loss: loss[:, None].expand(-1, 3)])
def test_a_loss_that_is_not_one_for_each_clip_is_refused(monkeypatch, reduce):
    step = Classification.step
    monkeypatch.setattr(Classification, "step", lambda *arguments: {"loss": reduce(step(*arguments)["loss"])})
    assert "a value for each of the 10 clips" in refusal(
        "train", *ARRAYS, "data.val_fraction=0", "loader.num_workers=0"
    )


class Misspelt(Classification):
    goal = "macro_f"


def test_a_misspelt_goal_picks_no_checkpoint(monkeypatch):
    monkeypatch.setattr(pipeline, "Own", Misspelt, raising=False)
    message = refusal("train", *ARRAYS, "task._target_=pipeline.Own", "loader.num_workers=0", "hydra.run.dir=run")
    assert '"macro_f"' in message and "macro_f1" in message
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["last.pt"]


def test_a_subclass_gets_the_defaults_of_its_task():
    for name, key in [("regression", "learnt_error"), ("contrastive", "batch_norm")]:
        task = pipeline.compose(f"task={name}").task
        assert getattr(type("Own", (pkgutil.resolve_name(task._target_),), {})(), key) == task[key]


def change_the_middle(path):
    rows = np.load(path)
    rows[5000:-5000] += 1
    np.save(path, rows)


@pytest.fixture
def large():
    for number, path in enumerate(sorted(Path("data").glob("*/*.npy"))):
        np.save(path, np.full((12_000, 4), number, np.float32))


def test_a_change_in_the_middle_of_a_file_stops_a_resume_and_a_running_loader(large):
    run = train("run", *ARRAYS)
    path = min(paths_in(run, "train"))
    loader = pipeline.DataLoader(pipeline.compose(*ARRAYS, "loader.num_workers=0"))
    Path("data", path).touch()
    assert len(list(loader)) == 1
    change_the_middle(f"data/{path}")
    with pytest.raises(pipeline.UserError, match="has changed"):
        list(loader)
    assert f"contents of {path} changed" in refusal("train", *ARRAYS, "epochs=2", "resume=auto", "hydra.run.dir=run")


def test_extract_makes_the_features_of_a_file_again_whose_middle_changed(large):
    extract = ["extract", "features", *ARRAYS, "loader.num_workers=0"]
    clipline(*extract)
    before = snapshot(Path("features/a"))
    change_the_middle("data/a/0.npy")
    clipline(*extract)
    assert [path.name for path, content in before.items() if path.read_bytes() != content] == ["0.npy.npy"]


def test_a_changed_frame_of_the_same_size_stops_a_resume_and_a_running_loader():
    def save(name, value):
        Path("frames", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (value, 0, 0)).save(f"frames/{name}.png", compress_level=0)

    for number in range(6):
        save(f"{number % 2}/video/{number}", number)
    options = ["data=frames", "data.root=frames", "model=none", "clip.frames=3", "epochs=1", "loader.num_workers=0"]
    train("run", *options)
    loader = pipeline.DataLoader(pipeline.compose(*options))
    save("0/video/2", 99)
    with pytest.raises(pipeline.UserError, match="has changed"):
        list(loader)
    assert "contents of 0/video changed" in refusal("train", *options, "resume=auto", "hydra.run.dir=run")


def test_edited_task_texts_stop_a_robots_resume():
    import pyarrow.parquet

    shutil.copytree(episodes.EPISODES, "robot")
    options = [*episodes.options("robot"), "model=none", "steps_per_epoch=1"]
    train("run", *options)
    tasks = pyarrow.parquet.read_table("robot/meta/tasks.parquet")
    column = next(name for name in tasks.column_names if name != "task_index")
    edited = tasks.set_column(tasks.column_names.index(column), column, [["Drop the cube.", episodes.TASKS[1]]])
    pyarrow.parquet.write_table(edited, "robot/meta/tasks.parquet")
    assert "data.tasks" in refusal("train", *options, "epochs=2", "resume=auto", "hydra.run.dir=run")
