import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
import torch

import pipeline
from pipeline.domains.robots.source import LeRobot
from pipeline.runs.mapping_log import read_steps
from pipeline.training import loop
from tests.episodes import BOUNDS, EPISODES, STATE, TOP, WRIST, options
from tests.helpers import clipline, lines, losses, refusal, summary, train, weights
from tests.training.test_distributed import on_ranks
from tests.training.test_resume import interrupted

SMALL = [*options(), "data.val_fraction=0.34", "model.width=8", "batch_size=32", "sampler.val_start_every=3"]


@pytest.mark.slow
def test_a_policy_learns_what_only_the_cameras_show_and_exports_by_name():
    quick = [
        "collate.size=[24,32]",
        "clip.frames=1",
        "cache=shared",
        "loader.num_workers=0",
        "fields.action.length=4",
        "epochs=4",
    ]
    run = train("run", "experiment=imitation", *quick, "batch_size=32", report=True)
    assert summary(run)["val_mae"] < 0.6 * summary(run)["val_baseline_mae"]
    assert "Predicted against true actions" in (run / "report.html").read_text()

    held_out = [item["path"][-18:-4] for item in lines(run / "items.jsonl") if item["split"] == "val"]
    errors = []
    for name in held_out:
        rows = pq.read_table(LeRobot().folder() / f"data/{name}.parquet").to_pydict()
        errors += [
            np.abs(np.subtract(rows["action"][at : at + 4], state)).mean() for at, state in enumerate(rows[STATE])
        ]
    assert summary(run)["val_baseline_mae"] == pytest.approx(np.mean(errors), rel=1e-5)
    chunks = lines(run / "predictions.jsonl")[0]["chunks"]
    first = pq.read_table(LeRobot().folder() / f"data/{held_out[0]}.parquet")["action"].to_pylist()
    drawn = [row for chunk in chunks for row in chunk["true"] if None not in row]
    np.testing.assert_allclose(drawn, first, atol=1e-6)

    clipline("export", run, "policy.onnx")
    names = [each["name"] for each in json.loads(Path("policy.onnx.json").read_text())["extra_inputs"]]
    assert names == [TOP, "observation.images.side", STATE]
    with pipeline.open_batches(pipeline.compose("experiment=imitation", *quick), "val") as batches:
        batch = next(batches)
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {name: batch[name].numpy() for name in names})
    np.testing.assert_allclose(actions, pipeline.load(run).network(**{n: batch[n] for n in names}).detach(), atol=1e-4)
    assert abs(actions - batch["action"].numpy()).mean() < 0.6 * (batch[STATE] - batch["action"]).abs().mean()
    assert "clipline evaluate RUN" in refusal("predict", run, "a.mp4")


def test_only_the_training_split_sets_the_normalisation():
    run = train("run", *SMALL, "steps_per_epoch=1", "val_steps_per_epoch=1")
    trained_on = [item for item in lines(run / "items.jsonl") if item["split"] == "train"]
    rows = [n + item["first"] + 147 * ("001" in item["path"]) for item in trained_on for n in range(item["length"])]
    state = torch.load(run / "checkpoints/last.pt")["model"]
    assert len(rows) < BOUNDS[-1] and state["backbone.mean"][0] == pytest.approx(np.mean(rows))
    assert state["head.actions.mean"][0, 0] == pytest.approx(-np.mean(rows) - 3, abs=0.3)


@pytest.mark.slow
def test_a_killed_run_ends_like_a_plain_one_and_replays():
    options = [*SMALL, "checkpoint_every=2", "resume=auto"]
    plain = train("plain", *options)
    assert interrupted("run", [*options, "cache=ahead"], (loop.Learner, "learn", 4)) == -signal.SIGKILL
    run = train("run", *options, "loader=streaming", "cache=shared")
    assert (weights(run), losses(run)) == (weights(plain), losses(plain))
    clipline("diff", run, plain)
    clipline("replay", run)
    clips = [clip for step in read_steps(run) for clip in step.clips]
    assert all(clip["fields"][WRIST]["frames"] == clip["frames"] for clip in clips)
    clipline("evaluate", run, "--output", "again")
    assert json.loads(Path("again/metrics.json").read_text())["mae"] == pytest.approx(summary(run)["val_mae"])


@pytest.mark.slow
def test_another_dataset_must_have_the_same_cameras_and_joints_in_any_order(tmp_path):
    run = train("run", *SMALL, "steps_per_epoch=2")
    info = json.loads((shutil.copytree(EPISODES, tmp_path / "copy") / "meta/info.json").read_text())

    def evaluate(command, features):
        Path("copy/meta/info.json").write_text(json.dumps(info | {"features": features}))
        return command("evaluate", run, "data.root=copy", "--split", "all", "--output", "out")

    scores = []
    for features in (info["features"], dict(reversed(info["features"].items()))):
        evaluate(clipline, features)
        scores.append(json.loads(Path("out/metrics.json").read_text())["mae"])
    assert scores[0] == scores[1]
    assert f"the first has {WRIST}" in evaluate(refusal, {k: v for k, v in info["features"].items() if k != WRIST})
    info["features"][STATE]["names"].reverse()
    assert "number, episode, frame in the first" in evaluate(refusal, info["features"])
    assert "takes single files" in refusal("extract", "features", "--from", run)


@pytest.mark.slow
def test_a_policy_trains_on_two_ranks_with_an_average_and_exports_as_a_program():
    on_ranks(2, train, "run", *SMALL, "steps_per_epoch=2", "callbacks=[ema]", "fields=[action,times]")
    assert sum("chunks" in record for record in lines("run/predictions.jsonl")) == 2
    clipline("export", "run", "policy.pt2")
    given = {name: torch.zeros(2, 3, 3, 8, 48, dtype=torch.uint8) for name in (TOP, WRIST)}
    assert torch.export.load("policy.pt2").module()(given | {STATE: torch.zeros(2, 3, 3)}).shape == (2, 7, 2)


def test_a_stock_model_can_be_the_policy():
    run = train("run", *SMALL[:-3], "model=tiny", f"model.extra_inputs=[{STATE},{WRIST}]", "steps_per_epoch=2")
    assert len(losses(run)) == 2
    assert 'needs a stream "action"' in refusal("train", "task=imitation")
