import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.dummy import DummyRegressor
from torch import nn

import pipeline
from pipeline.catalog.sources.tagged import Tagged
from pipeline.domains.self_supervised.contrastive import Contrastive
from pipeline.tasks.classification import Classification
from pipeline.tasks.evaluation import Results
from pipeline.tasks.multilabel import Multilabel
from tests.helpers import clipline, lines, made_up_catalog, read_json, refusal, summary, train
from tests.training.test_distributed import on_ranks


def use(run, video, capsys, *words):
    """Evaluates, predicts and reports. Returns the metrics, the prediction's line and its record."""
    clipline("evaluate", run, "--views", 1, "--crops", 1, "--output", "out")
    clipline("report", run)
    page = re.sub(r'src="[^"]*"', "", (run / "report.html").read_text())
    shown = [page, capsys.readouterr().out, (run / "summary.json").read_text()]
    assert not [text for text in shown if "top1" in text]
    assert all(word in page for word in words)
    clipline("predict", run, video)
    clipline("predict", run, video, "--json")
    line, record = capsys.readouterr().out.splitlines()
    return json.loads((run.parent / "out/metrics.json").read_text()), line.split("\t")[1:], json.loads(record)


@pytest.fixture
def tagged():
    with open(Tagged().folder() / "labels.csv") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


@pytest.mark.slow
def test_tags_are_learnt(tagged, capsys):
    run = train("run", "data=tagged", "task=multilabel", "epochs=3", "collate.size=32")
    metrics, line, record = use(run, Tagged().folder() / "007.mp4", capsys, "val_map", "Classes")
    assert metrics["map"] == summary(run)["val_map"] >= 0.9
    assert sorted(record["prediction"]) == sorted(line[0].split(";")) == tagged["007.mp4"]["label"].split(";")
    assert all(each["label"] == tagged[each["path"]]["label"].split(";") for each in lines("out/predictions.jsonl"))


@pytest.mark.slow
def test_a_speed_is_learnt_in_its_own_units(tagged, capsys):
    # The default model and crop take three times as long to see anything of the speed.
    quick = ["epochs=8", "optimizer.decay=cosine", "collate.size=32", "cache=shared", "loader.num_workers=0"]
    quick += ["model=motion", "clip.frames=4", "collate=center_crop"]
    run = train("run", "data=tagged", "task=regression", "data.target=speed", *quick, "optimizer.lr=0.003")
    metrics, line, record = use(run, Tagged().folder() / "007.mp4", capsys, "val_mae", "val_spearman", "against true")
    truth, predicted = np.array(
        [(int(tagged[each["path"]]["speed"]), each["prediction"]) for each in lines(run / "predictions.jsonl")]
    ).T
    assert summary(run)["val_mae"] == pytest.approx(np.abs(truth - predicted).mean())
    assert summary(run)["val_spearman"] == pytest.approx(
        np.corrcoef(truth.argsort().argsort(), predicted.argsort().argsort())[0, 1], abs=1e-3
    )
    always_the_mean = DummyRegressor().fit(truth, truth).predict(truth)
    assert metrics["baseline_mae"] == pytest.approx(np.abs(truth - always_the_mean).mean())
    assert metrics["mae"] < np.abs(truth - truth.mean()).mean() / 2
    assert float(line[0]) == pytest.approx(record["prediction"], rel=1e-5)
    assert 500 < record["prediction"] < 6000


@pytest.mark.slow
def test_the_scale_of_the_numbers_changes_nothing_but_the_units(small, videos, tmp_path):
    errors = []
    for scale in (1e-6, 1e9):
        rows = [
            f"{path.relative_to(videos)},{(5 + row) * scale!r}" for row, path in enumerate(sorted(videos.glob("*/*")))
        ]
        (tmp_path / "table.csv").write_text("\n".join(["path,amount", *rows]))
        run = train(f"run{scale}", *small, "task=regression", "data.annotations=table.csv", "data.target=amount")
        errors.append(summary(run)["val_mae"] / scale)
    assert errors[0] == pytest.approx(errors[1], rel=1e-2)
    assert "no target" in refusal("train", *small, "task=regression")


@pytest.mark.slow
def test_next_frames_beat_a_copy_of_the_last_frame(videos, capsys):
    run = train("run", "experiment=next_frames", "epochs=3", "collate.size=32", "model.width=16")
    metrics, line, record = use(run, videos / "up/000.mp4", capsys, "val_mse", "val_copy_mse")
    with pipeline.open_batches(
        pipeline.compose("experiment=next_frames", "epochs=1", "collate.size=32"), "val"
    ) as batches:
        copies = torch.cat([(batch["future"] / 255 - batch.inputs[:, -1:] / 255) ** 2 for batch in batches])
    assert metrics["copy_mse"] == pytest.approx(float(copies.mean()), rel=1e-4)
    assert metrics["baseline_mse"] == metrics["copy_mse"]
    assert metrics["mse"] < 0.8 * metrics["copy_mse"]
    assert line[0] == f"mse {record['prediction']['mse']:.4g}"
    assert "model=forecaster" in refusal("train", "experiment=next_frames", "model=tiny", "loader.num_workers=0")


@pytest.mark.slow
def test_unlabelled_clips_learn_to_find_their_own_video(capsys):
    options = ["experiment=contrastive", "data=tagged", "collate.size=32", "clip.frames=4"]
    untrained = summary(train("still", *options, "epochs=1", "steps_per_epoch=1", "optimizer.lr=0"))
    run = train("run", *options, "epochs=2")
    metrics, line, record = use(run, Tagged().folder() / "007.mp4", capsys, "val_retrieval")
    assert summary(run)["val_loss"] < 0.7 * untrained["val_loss"]
    assert metrics["baseline_retrieval"] == 1 / metrics["scored_items"]
    assert metrics["retrieval"] > 5 / metrics["scored_items"]
    assert (len(line[0].split()), np.linalg.norm(record["prediction"])) == (64, pytest.approx(1, abs=1e-4))


def test_clips_of_one_video_are_no_rivals(small):
    with pipeline.open_batches(
        pipeline.compose(*small, "fields=[second]", "batch_size=2", "sampler.clips_together=2")
    ) as batches:
        batch = next(batches)
    assert Contrastive().step(nn.Flatten(), batch)["loss"].tolist() == [0, 0]


@pytest.mark.slow
def test_a_tasks_own_modules_train_on_ranks_and_resume(small, tmp_path):
    options = [*small, "task=contrastive", "fields=[second]", "loader.num_workers=0", "resume=auto"]
    for run, epochs in [("whole", 2), ("resumed", 1), ("resumed", 2)]:
        on_ranks(2, train, run, *options, f"epochs={epochs}")  # a last batch has one clip, so one rank has none
    whole, resumed = (torch.load(f"{run}/checkpoints/last.pt")["model"] for run in ("whole", "resumed"))
    assert "head.4.weight" in whole
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_retrieval_is_never_scored_on_the_means_of_several_clips(small):
    options = [each for each in small if not each.startswith(("sampler", "model.dropout"))]
    options += ["experiment=contrastive", "epochs=1", "steps_per_epoch=1", "loader.num_workers=0"]
    run = train("run", *options)
    clipline("evaluate", run, "--output", "again")
    assert read_json("again/metrics.json")["clips"] == len(lines(run / "predictions.jsonl"))
    assert "one clip of each item" in refusal("train", *options, "sampler=lanes")


def test_class_metrics_equal_a_worked_example():
    catalog = made_up_catalog([1] * 6, ["a", "a", "a", "a", "b", "c"])
    scores = np.eye(3, dtype="f4")[[0, 0, 0, 1, 1, 0]]
    # a: 3 of its 4 are found, and 3 of the 4 called so are right. b: 1 of 1, and 1 of 2. c: none.
    assert Classification().metrics(Results(catalog, {}, np.arange(6), scores)) == pytest.approx(
        {"top1": 4 / 6, "top5": 1, "macro_f1": (3 / 4 + 2 / 3 + 0) / 3, "mean_class_accuracy": (3 / 4 + 1 + 0) / 3}
        | {"baseline_top1": 4 / 6, "baseline_macro_f1": (8 / 10 + 0 + 0) / 3}
    )


def test_an_item_whose_scores_are_nan_is_never_right():
    results = Results(made_up_catalog([1] * 3, ["a", "a", "b"]), {}, np.arange(3), np.eye(2, dtype="f4")[[0, 0, 1]])
    results.scores[0] = np.nan
    task = Classification()
    found = [task.metrics(results)[name] for name in ("top1", "macro_f1", "mean_class_accuracy")]
    assert found == pytest.approx([2 / 3, (2 / 3 + 1) / 2, (1 / 2 + 1) / 2])
    assert task.per_class(results)["a"]["top1"] == 1 / 2
    assert [line["prediction"] for line in task.predictions(results)] == [None, "a", "b"]


def test_mean_average_precision_equals_a_worked_example():
    catalog = replace(
        made_up_catalog([1] * 3, ["a", "b", "c"]), columns={"labels": np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0]])}
    )
    scores = np.array([[0.9, 0.5, 0.1], [0.8, 0.4, 0.1], [0.7, 0.3, 0.1]], "f4")
    # a is ranked first and third, b second, and no item has c.
    assert Multilabel().metrics(Results(catalog, {}, np.arange(3), scores)) == {
        "map": pytest.approx(((1 + 2 / 3) / 2 + 1 / 2) / 2),
        "baseline_map": pytest.approx((2 / 3 + 1 / 3) / 2),
    }


def test_every_score_is_kept(small, videos, tmp_path):
    rows = [f"{path.relative_to(videos)},{row % 2 * 150}" for row, path in enumerate(sorted(videos.glob("*/*")))]
    (tmp_path / "table.csv").write_text("\n".join(["path,label", *rows]))
    run = train("run", *small, "epochs=1", "data.annotations=table.csv")
    scores, predictions = np.load(run / "scores.npy"), lines(run / "predictions.jsonl")
    assert scores.sum(1) == pytest.approx([1] * len(predictions), abs=1e-5)
    assert [list(each["scores"]) for each in predictions] == np.argsort(-scores)[:, :5].astype(str).tolist()
