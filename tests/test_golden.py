"""Runs that a release made (see golden/make.py) still replay, resume, evaluate and predict."""

import json
import shutil

import av
import pytest
import torch

from pipeline.mappings import read_steps
from tests.golden.make import RUNS
from tests.helpers import REPOSITORY, clipline, lines, losses, summary, train

GOLDEN = REPOSITORY / "tests/golden/0.1.0"
BUILD = {"av": av.__version__, "torch": torch.__version__, "cpu": torch.backends.cpu.get_cpu_capability()}
SAME_BUILD = json.loads((GOLDEN / "build.json").read_text()) == BUILD
TOLERANCE = 1e-4 if SAME_BUILD else 2e-2


@pytest.fixture(params=RUNS)
def name(request, tmp_path, monkeypatch):
    shutil.copytree(GOLDEN, tmp_path, dirs_exist_ok=True)
    if request.param == "video" and not SAME_BUILD:  # pixels depend on the libraries' builds
        monkeypatch.setattr("pipeline.mappings.compare.FIELDS", ("path", "frames", "label", "crop", "flip"))
    return request.param


def test_the_video_run_has_crops_flips_and_a_substitute():
    clips = [clip for step in read_steps(GOLDEN / "video/half") for clip in step.clips]
    assert {clip["flip"] for clip in clips} == {True, False}
    assert len({tuple(clip["crop"]) for clip in clips}) > 10
    assert any("replaces" in clip for clip in clips)


def test_a_released_run_replays(name, capsys):
    clipline("replay", f"{name}/whole")
    assert capsys.readouterr().out.count("bit for bit") == 2


def test_a_released_run_resumes_as_the_release_went_on(name, tmp_path, capsys):
    options = [*RUNS[name].split(), f"data.root=data/{name}", "epochs=2", "resume=auto"]
    run, whole = train(f"{name}/half", *options, report=True), tmp_path / name / "whole"
    assert "correct" not in capsys.readouterr().err
    clipline("diff", run, whole)
    assert dict(losses(run)) == pytest.approx(dict(losses(whole)), abs=TOLERANCE)
    assert summary(run)["val_loss"] == pytest.approx(summary(whole)["val_loss"], abs=TOLERANCE)
    if SAME_BUILD:
        assert lines(run / "mappings/train/rank0.jsonl") == lines(whole / "mappings/train/rank0.jsonl")


def test_a_released_checkpoint_gives_the_released_scores(name, tmp_path, capsys):
    clipline("report", f"{name}/whole")
    clipline("evaluate", f"{name}/half", "--views", 2, "--output", "again")
    before, now = (
        json.loads((tmp_path / each / "metrics.json").read_text()) for each in (f"{name}/evaluation", "again")
    )
    figures = {key: value for key, value in before.items() if isinstance(value, int | float)}
    assert {key: now[key] for key in figures} == pytest.approx(figures, abs=TOLERANCE)
    if name != "netcdf":
        expected = lines(f"{name}/predicted.jsonl")
        capsys.readouterr()
        clipline("predict", f"{name}/half", *(each["path"] for each in expected), "--json")
        found = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        assert found == [each | {"scores": pytest.approx(each["scores"], abs=TOLERANCE)} for each in expected]
