"""A project's own model and prediction writer, through the documented API."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from tests.helpers import ARRAYS, clipline, in_classes, losses, read_json, refusal, train, write_arrays

POSES = """
    import math
    from torch import nn
    from pipeline.models.base import Model
    from pipeline.models.small import Tiny

    class Poses(Model):
        def backbone(self, shape, fresh):
            return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 4)), 4

    class FromTiny(Tiny): ...
"""
WRITER = """
    from pipeline.sampling.samplers.all_windows import AllWindows
    from pipeline.tasks.classification import Classification
    from pipeline.tasks.writers import PredictionWriter

    class EveryWindow(PredictionWriter):
        writes_table = True

        def records(self, predictor, request):
            files = self.open(predictor, request)
            for receipt, scores in predictor.predict(files.catalog, AllWindows(shuffle=False)):
                for item, frames, row in zip(receipt.items, receipt.frames, scores):
                    yield {"path": files.name(item), "frame": int(frames[0]), "best": predictor.classes[row.argmax()]}
            files.raise_failures()

        def write(self, predictor, request):
            rows = ["{path},{frame},{best}".format(**record) for record in self.records(predictor, request)]
            request.output.write_text("\\n".join(rows))

    class ByWindow(Classification):
        def prediction_writer(self):
            return EveryWindow()
"""


def test_a_model_of_ones_own_takes_pose_arrays(project):
    project("my_poses.py", POSES)
    for number, name in enumerate(in_classes(3)):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"data/{name}.npy", np.random.RandomState(number).randn(8, 17, 3).astype(np.float32))
    assert losses(train("run", *ARRAYS, "model._target_=my_poses.Poses"))
    assert pipeline.load("run").network(torch.zeros(1, *read_json("run/run.json")["batch"]["input_shape"])).shape == (
        1,
        2,
    )
    assert "takes_video = False in FromTiny" in refusal("train", *ARRAYS, "model._target_=my_poses.FromTiny")


def test_a_task_of_ones_own_writes_its_own_table(project):
    project("my_windows.py", WRITER)
    write_arrays(in_classes(3))
    run = train("run", *ARRAYS, "clip.frames=6", "task._target_=my_windows.ByWindow")
    clipline("predict", run, "data/a/0.npy", "--output", "windows.csv")
    records = pipeline.load(run).predict("data/a/0.npy")
    assert [record["frame"] for record in records] == [0, 1, 2]
    assert Path("windows.csv").read_text().split() == [f"data/a/0.npy,{at},{records[at]['best']}" for at in range(3)]
    assert "predicts a table" in refusal("predict", run, "data/a/0.npy", "--json")


@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "derived"])
def test_a_run_on_arrays_loads_and_exports_without_its_data(is_recorded):
    write_arrays(in_classes(3))
    run = train("run", *ARRAYS, "clip.frames=8")
    (before,) = pipeline.load(run).predict("data/a/0.npy", views=1)
    rows = torch.from_numpy(np.load("data/a/0.npy"))[None]
    if not is_recorded:
        record = read_json(run / "run.json")
        del record["batch"]
        (run / "run.json").write_text(json.dumps(record))
    shutil.rmtree("data")
    clipline("export", run, "model.pt2")
    assert read_json("model.pt2.json")["scores"] == "softmax"
    for network in (pipeline.load(run).network, torch.export.load("model.pt2").module()):
        assert network(rows).softmax(1)[0, 0].item() == pytest.approx(before["scores"]["a"], abs=1e-5)
