"""A model names the fields that it takes, and every command follows that."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import pipeline
from pipeline.loading.fields.base import Field
from pipeline.models.custom import CustomModel
from pipeline.models.small import Tiny
from pipeline.tasks.classification import Classification, _blended
from tests.helpers import clipline, distinct_copy, refusal, summary, train

QUICK = ["loader.num_workers=0", "data.index_workers=0", "collate.size=16", "clip.frames=2"]


def class_of(hour):
    return "day" if 6 <= hour < 18 else "night"


@pytest.fixture(scope="module")
def hours(videos, tmp_path_factory):
    """Copies of one video, so that only the column tells the class. Each hour is on both sides."""
    root, rows = tmp_path_factory.mktemp("hours"), ["path,label,split,hour,place"]
    for number in range(48):
        distinct_copy(videos / "up/000.mp4", root / f"{number}.mp4")
        rows.append(f"{number}.mp4,{class_of(number % 24)},{'train' if number < 24 else 'val'},{number % 24:02},barn")
    (root / "labels.csv").write_text("\n".join(rows))
    return ["data=list", f"data.root={root}", f"data.annotations={root}/labels.csv", *QUICK]


@pytest.fixture(scope="module")
def run(hours, tmp_path_factory):
    options = ["model.extra_inputs=[hour]", "model.width=4", "epochs=1", "steps_per_epoch=60", "cache=shared"]
    return train(tmp_path_factory.mktemp("runs") / "hour", *hours, *options)


@pytest.fixture
def new_table(videos):
    shutil.copy(videos / "up/000.mp4", "new.mp4")
    Path("new.csv").write_text("Hour;Path\n" + "".join(f"{hour:02};new.mp4\n" for hour in (2, 9, 14, 22)))
    return "new.csv"


@pytest.mark.slow
def test_a_column_alone_decides_the_class(run, new_table, capsys):
    assert summary(run)["val_top1"] == 1
    clipline("evaluate", run, "--views", 1, "--crops", 1)
    clipline("replay", run)
    capsys.readouterr()
    clipline("predict", run, "--table", new_table, "--json")
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [each["prediction"] for each in printed] == ["night", "day", "day", "night"]
    assert pipeline.load(run).predict(table=new_table) == printed


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "path, hour: --table"), ("path\nnew.mp4\n", "hour"), ("path,hour\nnew.mp4,noon\n", "noon")],
)
def test_predict_says_what_the_model_lacks(run, new_table, text, message):
    Path(new_table).write_text(text or "")
    assert message in refusal("predict", run, *(["--table", new_table] if text else ["new.mp4"]))


@pytest.mark.parametrize("file", [pytest.param("model.onnx", marks=pytest.mark.slow), "model.pt2"])
def test_an_export_takes_the_column_by_name(run, file):
    clipline("export", run, file)
    assert [each["name"] for each in json.loads(Path(f"{file}.json").read_text())["extra_inputs"]] == ["hour"]
    with pipeline.open_batches(pipeline.compose(*overrides_of(run)), "val") as batches:
        batch = next(iter(batches))
    if file.endswith("onnx"):
        feed = {"inputs": batch.inputs.numpy(), "hour": batch["hour"].numpy()}
        (outputs,) = onnxruntime.InferenceSession(file).run(None, feed)
    else:
        outputs = torch.export.load(file).module()({"inputs": batch.inputs, "hour": batch["hour"]}).detach().numpy()
    truth = pipeline.load(run).network(batch.inputs, hour=batch["hour"])
    np.testing.assert_allclose(outputs, truth.detach(), atol=1e-4)
    assert [["day", "night"][best] for best in outputs.argmax(1)] == list(map(class_of, batch["hour"].tolist()))


def overrides_of(run):
    return [line.removeprefix("- ") for line in (run / ".hydra/overrides.yaml").read_text().splitlines()]


def test_features_hold_the_column_and_their_head_predicts_from_a_video(run, hours, new_table):
    clipline("extract", "features", "--from", run)
    assert not np.allclose(np.load("features/2.mp4.npy"), np.load("features/14.mp4.npy"))
    np.testing.assert_allclose(np.load("features/2.mp4.npy"), np.load("features/26.mp4.npy"), atol=1e-5)
    data = ["data.root=features", hours[2], *QUICK[:2], "data.allow_leaks=true"]  # an hour has the same features twice
    head = train("head", "experiment=descriptors", "model=linear", "clip=row", *data, "epochs=1", "steps_per_epoch=40")
    from_videos = pipeline.load(head).predict(table=new_table)
    stored = pipeline.load(head).predict([f"features/{hour}.mp4.npy" for hour in (2, 9, 14, 22)])
    assert [each["prediction"] for each in from_videos] == ["night", "day", "day", "night"]
    for ours, theirs in zip(from_videos, stored, strict=True):
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=1e-4)


def test_a_head_refuses_an_extractor_that_has_changed(plain_run, videos):
    first = shutil.copytree(plain_run, Path("first"))
    clipline("extract", "features", "--from", first, *QUICK[:2])
    head = train("head", "experiment=descriptors", "model=linear", "clip=row", "data.root=features", *QUICK[:2])
    model, video = pipeline.load(head), videos / "up/001.mp4"
    stored = model.predict("features/up/001.mp4.npy")[0]["scores"]
    assert model.predict(video)[0]["scores"] == pytest.approx(stored, abs=1e-4)
    state = torch.load(first / "checkpoints/best.pt", weights_only=True)
    state["model"]["mean"] += 1
    torch.save(state, first / "checkpoints/best.pt")
    assert "have changed" in refusal("predict", head, video)
    shutil.rmtree(first)
    assert "is gone" in refusal("predict", head, video)


@pytest.mark.parametrize(("name", "message"), [("place", "is not numbers"), ("minute", "minute"), ("labels", "own")])
def test_what_cannot_be_an_input_is_refused(hours, name, message):
    assert message in refusal("train", *hours, f"model.extra_inputs=[{name}]")


class Table(nn.Embedding):
    def forward(self, hour):
        return super().forward(hour.long())


class ByHour(CustomModel):
    takes_fields = ("hour",)

    def module(self, shapes, outputs):
        return Table(24, outputs, _weight=torch.zeros(24, outputs))


def test_a_model_needs_no_pixels_no_feature_and_no_head(hours, new_table, monkeypatch):
    monkeypatch.setattr("pipeline.models.custom.ByHour", ByHour, raising=False)
    own = ["model=linear", "model._target_=pipeline.models.custom.ByHour", "model.extra_inputs=[hour]"]
    run = train("run", *hours, *own, "epochs=1")
    assert summary(run)["val_top1"] == 1
    predicted = pipeline.load(run).predict(table=new_table)
    assert [each["prediction"] for each in predicted] == ["night", "day", "day", "night"]
    clipline("export", run, "model.pt2")
    outputs = torch.export.load("model.pt2").module()({"hour": torch.tensor([3.0, 7.0, 20.0])})
    assert outputs.argmax(1).tolist() == [1, 0, 1]


def own_class(key, kind, monkeypatch):
    monkeypatch.setattr(f"pipeline.models.custom.{kind.__name__}", kind, raising=False)
    return f"++{key}._target_=pipeline.models.custom.{kind.__name__}"


def test_a_lone_empty_cell_is_missing(run, new_table):
    Path(new_table).write_text("path,hour\nnew.mp4,\n")
    assert sum(pipeline.load(run).predict(table=new_table)[0]["scores"].values()) == pytest.approx(1, abs=1e-4)


class Words(nn.Linear):
    def forward(self, place):
        return super().forward(torch.tensor([[float(len(each))] for each in place]))


class ByPlace(CustomModel):
    takes_fields = ("place",)

    def module(self, shapes, outputs):
        return Words(1, outputs)


def test_a_column_of_text_stays_text_for_new_rows_and_cannot_be_mixed(hours, new_table, monkeypatch):
    options = [*hours, "model=linear", own_class("model", ByPlace, monkeypatch), "epochs=1", "steps_per_epoch=1"]
    model = pipeline.load(train("run", *options))
    Path(new_table).write_text("path,place\nnew.mp4,12\n")
    truth = model.network(place=["12"]).softmax(1)[0].tolist()
    assert list(model.predict(table=new_table)[0]["scores"].values()) == pytest.approx(truth, abs=1e-4)
    assert "cannot be mixed" in refusal("train", *options, "task.mixup_alpha=1")


def test_mixing_does_not_spread_a_missing_value():
    mixed = _blended("hour", torch.tensor([4, 8, torch.nan, 2]), 0.75, 1)
    np.testing.assert_array_equal(mixed, [3.5, 7, np.nan, 2])


class Target(Field):
    reads_columns = ("place",)

    def layout(self, frames):
        return np.dtype((np.float32, (frames,)))

    def value(self, clip):
        return clip.times * len(clip.columns["place"])


class WithTarget(Classification):
    def step(self, network, batch):
        values = super().step(network, batch)
        return values | {"loss": values["loss"] + batch["target"].mean(1)}


class Plain(Tiny):
    def build_network(self, spec, *, load_pretrained=True):
        return Renamed(3, spec.outputs)


class Renamed(nn.Linear):
    def forward(self, x):
        return super().forward(x.float().mean((1, 3, 4)))


def test_new_files_need_no_target_and_a_model_may_build_a_plain_module(hours, new_table, monkeypatch):
    kinds = {"fields.target": Target, "task": WithTarget, "model": Plain}
    run = train("run", *hours, *(own_class(*pair, monkeypatch) for pair in kinds.items()), "epochs=1")
    assert pipeline.load(run).predict("new.mp4")[0]["prediction"] in ("day", "night")
    clipline("export", run, "model.pt2")
    assert torch.export.load("model.pt2").module()(torch.zeros(5, 2, 3, 16, 16, dtype=torch.uint8)).shape == (5, 2)


def test_an_input_whose_shape_varies_is_refused(hours, monkeypatch):
    options = [own_class("fields.target", Target, monkeypatch), "model.extra_inputs=[target]", "clip=variable"]
    assert "shape varies" in refusal("train", *(each for each in hours if each != "clip.frames=2"), *options)
