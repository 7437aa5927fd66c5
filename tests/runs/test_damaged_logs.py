import shutil

import pytest

from tests.helpers import losses, refusal, snapshot, train


@pytest.fixture
def run(plain_run, tmp_path):
    return shutil.copytree(plain_run, tmp_path / "run")


def change_line(path, number, new=""):
    lines = path.read_text().splitlines(keepends=True)
    lines[number] = new
    path.write_text("".join(lines))


def test_runs_without_logs_are_not_called_equal(run):
    shutil.rmtree(run / "mappings")
    assert "no mapping log" in refusal("diff", run, run)


def test_runs_with_the_same_hole_are_not_called_equal(run):
    change_line(run / "mappings/train/rank0.jsonl", 5)
    assert "lacks step 5" in refusal("diff", run, run)


@pytest.mark.parametrize(("split", "step"), [("train", 0), ("train", 5), ("train", 11), ("val", 2)])
@pytest.mark.slow
def test_a_missing_step_stops_replay_and_resume(run, small, split, step):
    change_line(run / f"mappings/{split}/rank0.jsonl", step)
    before = snapshot(run)
    assert f"{split} lacks step {step}" in refusal("replay", run)
    assert f"{split} lacks step {step}" in refusal("train", *small, "resume=auto", "epochs=4", "hydra.run.dir=run")
    assert snapshot(run) == before
    assert len(losses(train(run, *small, "resume=auto", "epochs=4", "allow_log_gaps=true"))) == 16


@pytest.mark.parametrize(("new", "message"), [("\0\0\n", "line 3"), ('{"a": 1}\n', "line 3"), ("", "lacks step 2")])
def test_damaged_metrics_stop_a_resume_before_it_trains(run, small, new, message):
    change_line(run / "metrics.jsonl", 2, new)
    before = snapshot(run)
    assert message in refusal("train", *small, "resume=auto", "epochs=4", "hydra.run.dir=run")
    assert snapshot(run) == before
