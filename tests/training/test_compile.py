"""`model.compile=true`, with a backend that only counts the graphs that it is given."""

from functools import partial

import pytest
import torch

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.training.networks import new_network
from pipeline.training.world import World
from tests import pretrained
from tests.helpers import REPOSITORY

FOLDER = "data=folder data.root={videos}"
TABLE = "data=list data.root={videos} data.annotations=table.csv"
TASKS = {
    "classification": FOLDER,
    "multilabel": f"{TABLE} task=multilabel",
    "regression": f"{TABLE} task=regression data.target=speed",
    "contrastive": f"experiment=contrastive {FOLDER}",
    "masked": f"experiment=masked {FOLDER}",
    "next_frames": f"experiment=next_frames {FOLDER}",
    "keypoints": "experiment=keypoints",
    "boxes": "experiment=boxes",
    "timeline": "experiment=timeline",
    "imitation": "experiment=imitation",
    "zero_shot": "experiment=zero_shot data.root={videos} model.name=siglip model.freeze=[]",
    "chat": "experiment=chat data.root={videos} data.annotations=table.csv model.name=smolvlm",
}
HUB_MODELS = {"zero_shot": "siglip", "chat": "smolvlm"}


class CountingBackend:
    def __init__(self):
        self.graphs = 0
        self.tensors = set()  # the ids of all that the graphs take, which includes their weights

    def __call__(self, graph, inputs):
        self.graphs += 1
        self.tensors.update(map(id, inputs))
        return graph.forward


@pytest.fixture
def backend(monkeypatch):
    counting = CountingBackend()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counting))
    yield counting
    torch.compiler.reset()


def test_every_task_is_tried():
    assert set(TASKS) == {path.stem for path in (REPOSITORY / "conf/task").glob("*.yaml")}


@pytest.mark.parametrize("task", TASKS)
def test_every_weight_that_learns_is_in_a_graph_that_is_compiled_once(task, videos, backend, tmp_path):
    paths = sorted(path.relative_to(videos) for path in videos.glob("*/*"))
    rows = [f"{path},{path.parent},{number},Where?,There" for number, path in enumerate(paths)]
    (tmp_path / "table.csv").write_text("\n".join(["path,label,speed,question,answer", *rows]))
    if task in HUB_MODELS:
        pretrained.save(getattr(pretrained, HUB_MODELS[task]), tmp_path / HUB_MODELS[task])
    overrides = [*TASKS[task].format(videos=videos).split(), "collate.size=32", "clip.frames=2", "batch_size=2"]
    job = Job.of(resolved(pipeline.compose(*overrides, "model.compile=true")))
    builder = job.builder(job.source().load(), "train", World())
    network = new_network(job.model, job.task, builder)
    learner = job.learner({"network": network}, builder, World())

    counts = []
    for step in range(3):
        learner.learn(builder[0], global_clips=2, lr=0.001, seed=step)
        counts.append(backend.graphs)
    assert counts[0] > 0 and counts == [counts[0]] * 3
    learning = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    assert [name for name, weight in learning.items() if id(weight) not in backend.tensors] == []
