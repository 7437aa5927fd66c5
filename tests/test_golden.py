"""Runs that a release made (see golden/make.py) still replay, resume, evaluate and predict."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.runs.mapping_log import read_steps
from tests.golden.make import (
    BUILD,
    EXTRACT,
    GOLDEN,
    RUNS,
    borrow_data,
    exported_outputs,
    new_files,
    timeline_scores,
    write_inputs,
)
from tests.helpers import (
    ARRAYS,
    clipline,
    in_classes,
    lines,
    losses,
    snapshot,
    summary,
    train,
    without_workers,
    write_arrays,
)

LOG = "mappings/train/rank0.jsonl"
RELEASES = {name: release for release, runs in RUNS.items() for name in runs}
OVERRIDES = {name: overrides.split() for runs in RUNS.values() for name, overrides in runs.items()}


def read(path):
    return json.loads(Path(path).read_text())


def same_build(name):
    return read(GOLDEN / RELEASES[name] / "build.json") == BUILD


def about(expected, name, within=1e-4):
    return pytest.approx(expected, abs=within if same_build(name) else 2e-2)


@pytest.fixture(params=RELEASES)
def name(request, tmp_path, monkeypatch, projects_come_and_go):
    others = RELEASES.keys() - {request.param, "weights"}  # whose backbone made the features
    release = GOLDEN / RELEASES[request.param]
    shutil.copytree(release, tmp_path, dirs_exist_ok=True, ignore=lambda at, _: others if at == str(release) else ())
    for variable, value in write_inputs(request.param).items():
        monkeypatch.setenv(variable, value)
    if not Path("data").exists():
        borrow_data()
    if request.param not in ("descriptors", "netcdf", "features", "large") and not same_build(request.param):
        # Pixels depend on the libraries' builds.
        monkeypatch.setattr("pipeline.runs.compare.FIELDS", ("path", "frames", "label", "crop", "flip"))
    return request.param


def test_the_video_run_has_crops_flips_and_a_substitute():
    clips = [clip for step in read_steps(GOLDEN / "0.1.0/video/half") for clip in step.clips]
    assert {clip["flip"] for clip in clips} == {True, False}
    assert len({tuple(clip["crop"]) for clip in clips}) > 10
    assert any("replaces" in clip for clip in clips)


def test_the_later_runs_have_what_they_are_named_for():
    def clips(name):
        return [clip for step in read_steps(GOLDEN / "0.2.0" / name / "whole") for clip in step.clips]

    assert clips("fields")[0]["fields"].keys() == {"second", "future", "speed", "note"}
    assert clips("timeline")[0]["fields"].keys() == {"frame_labels"}
    assert len({len(clip["frames"]) for clip in clips("buckets")}) > 1
    assert list((GOLDEN / "0.2.0/weights/whole/weights").glob("*.npz"))


@pytest.mark.slow
def test_a_released_run_replays_loads_scores_and_resumes_as_the_release_did(name, capsys, monkeypatch):
    # The releases evaluated this task on several views, and those scores still show that the weights load.
    monkeypatch.setattr("pipeline.domains.self_supervised.contrastive.Contrastive.validates_views", True)
    clipline("replay", f"{name}/whole")
    assert capsys.readouterr().out.count("bit for bit") == 2
    assert "batch" not in read(f"{name}/half/run.json")  # so the network is built without that description
    assert pipeline.load(f"{name}/half").classes == read(f"{name}/half/run.json")["classes"]
    assert_released_scores(name, capsys)
    assert_resumes(name, capsys)


def assert_resumes(name, capsys):
    options = [*OVERRIDES[name], "epochs=2", "resume=auto"]
    run, whole = train(f"{name}/half", *options, report=RELEASES[name] == "0.1.0"), Path(name, "whole")
    assert "correct" not in capsys.readouterr().err
    clipline("diff", run, whole)
    assert dict(losses(run)) == about(dict(losses(whole)), name)
    # Two CPUs with the same instructions may still round differently, and Adam's steps enlarge that.
    assert summary(run)["val_loss"] == about(summary(whole)["val_loss"], name, within=1e-3)
    if same_build(name):
        assert without_workers(run / LOG) == without_workers(whole / LOG)


def assert_released_scores(name, capsys):
    clipline("report", f"{name}/whole")
    clipline("evaluate", f"{name}/half", "--views", 2, "--output", "again")
    before, now = read(f"{name}/evaluation/metrics.json"), read("again/metrics.json")
    figures = {key: value for key, value in before.items() if isinstance(value, int | float)}
    assert {key: now[key] for key in figures} == about(figures, name)
    if new_files(name):
        expected = lines(f"{name}/predicted.jsonl")
        capsys.readouterr()
        clipline("predict", f"{name}/half", *(each["path"] for each in expected), "--json")
        found = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        numbers = "scores" if "scores" in expected[0] else "prediction"
        assert found == [each | {numbers: about(each[numbers], name)} for each in expected]


@pytest.mark.parametrize("name", ["timeline"], indirect=True)
def test_a_released_timeline_run_scores_each_window_as_released(name):
    assert np.array(timeline_scores()) == about(np.array(read("timeline/scores.json")), name)


@pytest.mark.parametrize("name", ["features"], indirect=True)
def test_released_features_are_kept_and_made_alike(name, capsys):
    record = read("extracted/.features.json")
    record["settings"]["data.root"] = str(Path("data/video").resolve())  # where the videos lie now
    Path("extracted/.features.json").write_text(json.dumps(record))
    before = np.load("extracted/up/000.mp4.npy")
    Path("extracted/up/000.mp4.npy").unlink()
    others = snapshot(Path("extracted/left"))
    clipline("extract", "extracted", *EXTRACT)
    assert "8 items, of which 7 were done before" in capsys.readouterr().out
    assert np.load("extracted/up/000.mp4.npy") == about(before, name)
    assert snapshot(Path("extracted/left")) == others


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weights"], indirect=True)
def test_a_released_run_exports_as_the_release_did(name):
    notes = read("model.pt2.json")
    assert np.array(exported_outputs()) == pytest.approx(np.array(read("exported.json")), abs=1e-4)
    assert {key: read("model.pt2.json")[key] for key in notes} == notes


@pytest.mark.slow
@pytest.mark.parametrize("name", ["buckets"], indirect=True)
def test_a_released_run_on_whole_items_exports_for_any_length_and_size(name):
    clipline("export", f"{name}/half", "whole.pt2")
    assert read("whole.pt2.json")["input"]["shape"] == ["batch", "frames", 3, "height", "width"]


@pytest.mark.parametrize("name", ["sound"], indirect=True)
def test_a_released_sweep_is_found_again(name):
    shutil.copytree(f"{name}/half", "sweep/0")
    options = ["loader.num_workers=0", *OVERRIDES[name], "epochs=2", "resume=auto"]
    clipline("train", "-m", *options, "hydra.sweep.dir=sweep")
    assert [run.parent.name for run in Path("sweep").glob("*/run.json")] == ["0"]
    assert dict(losses(Path("sweep/0"))) == about(dict(losses(Path(name, "whole"))), name)


def test_an_earlier_run_that_left_its_validation_split_out_goes_on_without_it():
    write_arrays([*in_classes(2, "train/"), *in_classes(2, "val/")])
    run = train("run", *ARRAYS, "data.val_fraction=0")
    (run / "run.json").write_text(json.dumps(read(run / "run.json") | {"revision": 0}))
    assert summary(train(run, *ARRAYS, "data.val_fraction=0", "epochs=2", "resume=auto"))["val_items"] == 0
