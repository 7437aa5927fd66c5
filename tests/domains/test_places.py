"""The tasks that ask where: keypoints, boxes and masked pretraining."""

import csv
import io
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_iou

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.domains.boxes.frame_map import MarkedBoxes, average_precisions, baseline_map
from pipeline.domains.boxes.source import Boxes
from pipeline.errors import UserError
from pipeline.loading.batch_spec import blank_batch
from pipeline.training.networks import new_network
from pipeline.training.world import World
from pipeline.video.encode import write_video
from tests import pretrained
from tests.helpers import clipline, lines, refusal, spec_of, summary, train, weights
from tests.training.test_distributed import on_ranks


def plain_average_precision(frames, number, rows_per_frame):
    """PASCAL VOC's definition, one detection at a time."""
    detections = [
        (frame.scores[box, number], at, box)
        for at, frame in enumerate(frames)
        for box in range(len(frame.boxes))
        if not rows_per_frame or (frame.scores > frame.scores[box, number]).sum() < rows_per_frame
    ]
    total = sum(frame.truth[:, number].sum() for frame in frames)
    found, curve = set(), []
    for rank, (_, at, box) in enumerate(sorted(detections, key=lambda each: -each[0]), 1):
        boxes = torch.tensor(frames[at].boxes)
        overlaps = {
            other: float(box_iou(boxes[[box]], boxes[[other]])) for other in np.flatnonzero(frames[at].truth[:, number])
        }
        if overlaps and max(overlaps.values()) >= 0.5:
            found.add((at, max(overlaps, key=overlaps.get)))
        curve.append((len(found) / total, len(found) / rank))
    recalls = sorted({0, *(recall for recall, _ in curve)})
    return sum((high - low) * max(p for recall, p in curve if recall >= high) for low, high in pairwise(recalls))


@given(st.integers(0, 2**31), st.sampled_from([0, 2, 5]))
def test_map_is_avas(seed, rows_per_frame):
    random = np.random.default_rng(seed)
    frames = []
    for count in random.integers(1, 5, 4):
        corners = random.uniform(0, 4, (count, 2))  # so near that many overlap by half
        frames.append(
            MarkedBoxes(np.hstack([corners, corners + 10]), random.random((count, 3)) < 0.4, random.random((count, 3)))
        )
    present = [number for number in range(3) if any(frame.truth[:, number].any() for frame in frames)]
    assert average_precisions(frames, rows_per_frame) == pytest.approx(
        {number: plain_average_precision(frames, number, rows_per_frame) for number in present}
    )


def test_the_baseline_keeps_as_few_rows_as_the_model():
    frames = [MarkedBoxes(np.zeros((4, 4)), np.array([[1, 0], [1, 1], [1, 0], [0, 0]], bool), np.zeros((4, 2)))]
    assert baseline_map(frames, 0) == (3 / 4 + 1 / 4) / 2
    assert baseline_map(frames, 4) == (3 / 4 + 0) / 2


@pytest.mark.parametrize("unit", ["shares", "pixels"])
def test_predicted_rows_join_to_the_users_table_and_give_the_runs_map(unit, videos, capsys):
    """Three boxes and 20 actions are 60 rows a frame."""
    Path("films").mkdir()
    for name, video in zip(["-a", "b"], sorted(videos.glob("*/000.mp4"))):
        shutil.copy(video, f"films/{name}.mp4")
    scale = 40 if unit == "pixels" else 1
    boxes = [tuple(scale * side for side in (left, 0.125, left + 0.1875, 0.75)) for left in (0.0625, 0.375, 0.6875)]
    places = [(second, box) for second in ["0900", "900.233333", "900.4666667"] for box in boxes]
    actions = {place: {at % 20 + 1 for at in range(3 * row, 3 * row + 3)} for row, place in enumerate(places)}
    Path("tables").mkdir()
    for split, video in [("train", "b"), ("val", "-a")]:
        with open(f"tables/{split}.csv", "w") as file:
            csv.writer(file).writerows([video, time, *box, at] for time, box in places for at in actions[time, box])
    data = ["data.root=films", "data.annotations=tables", "data.time_offset=900", f"data.mark_unit={unit}"]
    run = train("run", "experiment=boxes", *data, "collate.size=16", "clip.frames=2", "model.width=4", "epochs=1")
    capsys.readouterr()
    clipline("predict", run, "--table", "tables/val.csv")
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert [(row[0], row[1], tuple(map(float, row[2:6])), int(row[6])) for row in rows] == [
        ("-a", *place, action) for place in places for action in range(1, 21)
    ]
    scores = np.array([row[7] for row in rows], float).reshape(3, 3, 20)
    truth = np.array([[action in actions[place] for action in range(1, 21)] for place in places]).reshape(3, 3, 20)
    frames = [MarkedBoxes(np.array(boxes), *pair) for pair in zip(truth, scores)]
    best_50, every_row = (np.mean([plain_average_precision(frames, at, kept) for at in range(20)]) for kept in (50, 0))
    assert summary(run)["val_map"] == pytest.approx(best_50) and best_50 != every_row

    model = pipeline.load(run)
    records = model.predict("films", table="tables/val.csv")
    assert [(each["video"], each["second"]) for each in records] == [("-a", float(time)) for time, _ in places[::3]]
    assert Path(records[0]["path"]).samefile("films/-a.mp4")
    for box, of_box in zip([box for record in records for box in record["prediction"]], scores.reshape(9, 20)):
        assert box["scores"] == pytest.approx({name: of_box[int(name) - 1] for name in box["scores"]}, abs=1e-3)
    with pytest.raises(UserError, match=r'table="boxes\.csv"'):
        model.predict("films/b.mp4")


def spot(x, y):
    frame = np.full((48, 96, 3), 40, np.uint8)
    frame[y - 3 : y + 3, x - 3 : x + 3] = 255
    return frame


@pytest.mark.slow
def test_points_are_learnt_from_pictures_and_predicted_for_each_frame_of_a_video(capsys):
    places = np.random.default_rng(0).integers(8, (88, 40), (40, 2))
    Path("pictures").mkdir()
    for number, place in enumerate(places):
        Image.fromarray(spot(*place)).save(f"pictures/{number}.png")
    rows = "".join(f"{number}.png,{x},{y}\n" for number, (x, y) in enumerate(places))
    Path("pictures/CollectedData.csv").write_text("scorer,me,me\nbodyparts,=spot,=spot\ncoords,x,y\n" + rows)
    sizes = ["collate.size=32", "epochs=1", "steps_per_epoch=60", "task.width=16", "model.width=8", "optimizer.lr=0.01"]
    run = train("run", "experiment=keypoints", "data.root=pictures", *sizes, "collate.flip=true", report=True)
    records = lines(run / "predictions.jsonl")
    truth = places[[int(each["path"][:-4]) for each in records]]
    errors = np.linalg.norm([each["prediction"]["=spot"][:2] for each in records] - truth, axis=1)
    assert summary(run)["val_error"] == pytest.approx(errors.mean(), abs=0.01) and errors.mean() < 2.5
    assert summary(run)["val_baseline_error"] == pytest.approx(np.linalg.norm(truth - truth.mean(0), axis=1).mean())
    assert len(lines(run / "examples.jsonl")) == 6 and "predictions red" in (run / "report.html").read_text()

    write_video(Path("new.mp4"), [spot(*place) for place in places[:20]], np.arange(20) / 10, crf=5)
    capsys.readouterr()
    clipline("predict", run, "new.mp4")
    printed = capsys.readouterr().out
    table = list(csv.reader(io.StringIO(printed)))
    assert table[:3] == [
        ["scorer", *["clipline"] * 3],
        ["bodyparts", *["'=spot"] * 3],
        ["coords", "x", "y", "likelihood"],
    ]
    numbers = np.array(table[3:], float)
    assert numbers[:, 0].tolist() == list(range(20))
    assert np.linalg.norm(numbers[:, 1:3] - places[:20], axis=1).mean() < 2.5
    assert "--output" in refusal("predict", run, "new.mp4", "pictures/0.png")
    clipline("predict", run, "new.mp4", "pictures/0.png", "--output", "{name}.csv")
    assert Path("new.csv").read_text() == printed and "pictures/0.png," in Path("pictures.csv").read_text()

    clipline("export", run, "points.pt2")
    clips = (
        torch.from_numpy(np.array(Image.fromarray(spot(30, 12)).resize((32, 32))))
        .permute(2, 0, 1)
        .expand(2, 1, -1, -1, -1)
    )
    assert torch.export.load("points.pt2").module()(clips)[0, 0, :2].tolist() == pytest.approx([10, 8], abs=1.5)


@pytest.mark.slow
def test_each_boxs_actions_are_learnt_and_predicted_from_a_table(capsys):
    run = train(
        "run",
        "experiment=boxes",
        "collate.size=32",
        "clip.frames=4",
        "epochs=3",
        "model.width=8",
        "optimizer.lr=0.01",
        "cache=shared",
        "loader.num_workers=0",
        report=True,
    )
    assert summary(run)["val_map"] > 0.75 > 2 * summary(run)["val_baseline_map"]
    record = lines(run / "predictions.jsonl")[0]
    rows = [
        row
        for row in (Boxes().folder() / "boxes.csv").read_text().split()
        if row.startswith(f"{record['path'][:3]},0.5,")
    ]
    Path("new.csv").write_text("\n".join(row.rsplit(",", 2)[0] for row in rows))
    capsys.readouterr()
    clipline("predict", run, Boxes().folder(), "--table", "new.csv", "--checkpoint", "last")
    table = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert {tuple(map(float, row[1:6])) for row in table} == {tuple(map(float, row.split(",")[1:6])) for row in rows}
    scores = [box["scores"][name] for box in record["prediction"] for name in sorted(box["scores"])]
    assert [row[6] for row in table] == [*"1234"] * 3
    assert [float(row[7]) for row in table] == pytest.approx(scores, abs=1e-3)
    assert {row[0] for row in table} == {record["path"][:3]}
    assert "data.time_offset=0" in refusal("predict", run, "--table", "new.csv", "data.time_offset=900")
    assert "--table" in refusal("predict", run, Boxes().folder() / "000.mp4")


def test_a_masked_encoder_sees_nothing_hidden_and_then_fine_tunes(small):
    options = [*small, "experiment=masked", "fields.tube_mask.patch=4", "epochs=1", "loader.num_workers=0"]
    with pipeline.open_batches(pipeline.compose(*options)) as batches:
        batch = next(batches)
    masks = batch["tube_mask"]
    assert masks.sum((1, 2)).tolist() == [12] * 5 and len(masks.unique(dim=0)) == 5
    run = train("run", *options)
    network = pipeline.load(run).network
    hidden = masks.repeat_interleave(4, 1).repeat_interleave(4, 2)[:, None, None]
    assert torch.equal(
        network(batch.inputs, tube_mask=masks), network(batch.inputs.masked_fill(hidden, 9), tube_mask=masks)
    )
    tuned = weights(train("tuned", *small, f"model.weights={run}", "epochs=1", "optimizer.lr=0"))
    backbone = {key: value for key, value in weights(run).items() if key.startswith("backbone.")}
    assert backbone and backbone.items() <= tuned.items()


def test_single_frames_are_right_in_bfloat16():
    network = Job.of(resolved(pipeline.compose())).model.build_network(spec_of((1, 3, 32, 32), 4))
    clips = torch.randint(0, 256, (4, 1, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        found = network(clips)
    assert torch.allclose(found, network(clips), atol=0.02)


BACKBONES = {
    "model=motion": [(4, 8), (4, 4)],
    "model=forecaster": [(1, 32)],
    "model=r3d_18 model.pretrained=false clip.fps=null": [(2, 8), (1, 4), (1, 2)],
    "model=timm model.name=resnet10t model.pretrained=false": [(4, 8), (4, 4), (4, 2)],
    "model=timm model.name=test_vit model.pretrained=false model.init_kwargs={drop_path_rate:0.1}": [(4, 2)],
    "videomae": [(2, 4)],
    "dinov2": [(4, 4)],
}


@pytest.mark.slow
@pytest.mark.parametrize("model", BACKBONES)
def test_any_backbone_gives_its_maps(model, videos, tmp_path):
    chosen = model.split() if "=" in model else pretrained.save(getattr(pretrained, model), tmp_path / "model")[0]
    data = ["data=folder", f"data.root={videos}", "experiment=masked", "collate.size=32", "clip.frames=4"]
    job = Job.of(resolved(pipeline.compose(*data, *chosen)))
    builder = job.builder(job.source().load(), "train", World())
    network = new_network(job.model, job.task, builder)
    batch = blank_batch(builder).split(1)[0]
    assert [each.shape[2:4] for each in network.maps(batch.inputs.repeat(2, 1, 1, 1, 1))] == BACKBONES[model]
    job.task.step(network, builder[0].split(3)[0])["loss"].sum().backward()  # DDP waits for all that is not frozen
    assert [key for key, value in network.named_parameters() if value.requires_grad and value.grad is None] == []


@pytest.mark.slow
def test_two_ranks_score_the_same_even_where_one_has_no_clip():
    options = ["experiment=boxes", "collate.size=16", "clip.frames=2", "batch_size=1", "epochs=1", "steps_per_epoch=2"]
    options += ["val_steps_per_epoch=3", "optimizer=sgd", "loader.num_workers=0"]
    on_ranks(2, train, "two", *options)
    one, two = summary(train("one", *options)), summary(Path("two"))
    assert (two["val_loss"], two["val_map"]) == pytest.approx((one["val_loss"], one["val_map"]), abs=1e-4)
