"""Buckets and whole items, from the command line to the model and its export."""

import json
import re
from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import pipeline
from pipeline.catalog.sources.descriptors import Descriptors
from tests import pretrained
from tests.helpers import AWKWARD, clipline, lines, plain_decode, refusal, summary, train

QUICK = ["epochs=1", "loader.num_workers=0"]


@pytest.mark.slow
def test_whole_items_come_with_their_lengths():
    root = Descriptors().folder()
    for sampler in ("per_video", "buckets"):
        with pipeline.DataLoader(
            pipeline.compose("experiment=descriptors", "clip=whole", f"sampler={sampler}")
        ) as loader:
            for batch in islice(loader, 5):
                assert batch["inputs"].shape[1] == batch["lengths"].max()
                for rows, length, clip in zip(batch["inputs"], batch["lengths"], batch["receipt"].clips):
                    assert np.array_equal(rows[:length], np.load(root / clip["path"]))
    run = train("run", "experiment=descriptors", "clip=whole", "sampler=buckets", "loader=respawn", "epochs=1")
    clipline("evaluate", run)
    clipline("replay", run)


def test_buckets_need_no_other_key_and_check_lists_them(capsys):
    options = [
        "data=folder",
        f"data.root={AWKWARD}",
        "data.max_bad_fraction=0.5",
        "data.val_fraction=0",
        "sampler=buckets",
    ]
    clipline("check", *options)
    assert {"56 x 72", "72 x 56"} <= set(re.findall(r"\d+ x \d+", capsys.readouterr().out))
    with pipeline.DataLoader(pipeline.compose(*options)) as loader:
        shapes = {clip["path"]: batch["inputs"].shape[-2:] for batch in loader for clip in batch["receipt"].clips}
    assert (shapes["rot90.mp4"], shapes["base.mp4"]) == ((72, 56), (56, 72))


@pytest.mark.parametrize("model", ["mlp", "linear", "tiny"])
@pytest.mark.slow
def test_padding_does_not_change_what_a_model_says_of_an_item(small, videos, model):
    is_video = model == "tiny"
    data = small if is_video else ["experiment=descriptors", f"model={model}", "steps_per_epoch=3"]
    run, root = train("run", *data, "clip=whole", *QUICK), videos if is_video else Descriptors().folder()
    alone = pipeline.load(run)
    for padded in lines(run / "predictions.jsonl")[:4]:
        (truth,) = alone.predict(root / padded["path"], views=1, crops=1)
        assert padded["scores"] == pytest.approx(truth["scores"], abs=1e-5)


def test_features_do_not_depend_on_the_batch(small):
    for name, shape in {"whole": ["clip=whole"], "buckets": ["sampler=buckets", "clip=variable"]}.items():
        for size in (1, 5):
            clipline("extract", f"{name}{size}", *small, *shape, *QUICK, f"batch_size={size}")
        paths = list(Path(f"{name}1").glob("*/*.npy"))
        assert len(paths) == 12
        for path in paths:
            np.testing.assert_allclose(np.load(path), np.load(Path(f"{name}5", *path.parts[1:])), atol=1e-5)


def test_another_field_leaves_a_bucket_its_own_starts(small):
    options = [*small, *QUICK, "sampler=buckets", "clip=variable", "clip.lengths=[6,500]", "fields=[second]"]
    with pipeline.DataLoader(pipeline.compose(*options)) as loader:
        clips = [(clip["path"], clip["frames"][0]) for batch in loader for clip in batch["receipt"].clips]
    assert len(set(clips)) == len(clips) == 16


def test_a_bucket_that_drop_last_empties_is_reported(small, videos, capsys):
    lengths = sorted(len(plain_decode(path)) for path in videos.glob("*/*"))
    short = lengths.index(lengths[2])  # one or two videos, which have too few clips for a batch
    buckets = ["sampler=buckets", "clip=variable", f"clip.lengths=[6,{lengths[2]}]"]
    run = train("run", *small, *QUICK, *buckets, "drop_last=true", "data.val_fraction=0")
    assert f"{short} items are never used" in capsys.readouterr().err
    assert summary(run)["clips"] == (12 - short) * 2 // 5 * 5


def test_a_model_of_one_size_is_refused_before_the_run(videos, tmp_path):
    options = ["data=folder", f"data.root={videos}", *pretrained.save(pretrained.vjepa2, tmp_path / "model")[0], *QUICK]
    assert "sampler.area_of=null" in refusal(
        "train", *options, "sampler=buckets", "sampler.ratios=[2]", "hydra.run.dir=run"
    )
    assert not Path("run/run.json").exists()


@pytest.mark.slow
def test_an_export_takes_every_bucket_and_length(small):
    run = train("run", *small, *QUICK, "sampler=buckets", "clip=variable")
    clipline("export", run, "model.onnx")
    assert json.loads(Path("model.onnx.json").read_text())["input"]["shape"] == [
        "batch",
        "frames",
        3,
        "height",
        "width",
    ]
    inputs = torch.randint(256, (3, 5, 3, 16, 40), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    (outputs,) = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": inputs.numpy()})
    np.testing.assert_allclose(outputs, pipeline.load(run).network(inputs).detach(), atol=1e-4)
    clipline("export", run, "one.pt2", "--shape", 5, 16, 40)
    notes = json.loads(Path("one.pt2.json").read_text())
    assert (notes["input"]["shape"], notes["preprocessing"]["collate"]["size"]) == (["batch", 5, 3, 16, 40], [16, 40])
    np.testing.assert_allclose(torch.export.load("one.pt2").module()(inputs).detach(), outputs, atol=1e-4)
    assert "frames" in refusal("export", run, "one.pt2", "--shape", 5)


@pytest.mark.slow
def test_an_export_takes_whole_items_of_any_length():
    run = train("run", "experiment=descriptors", "clip=whole", "steps_per_epoch=2", *QUICK)
    clipline("export", run, "model.pt2")
    path = Descriptors().folder() / "c/007.npy"
    scores = torch.export.load("model.pt2").module()(torch.from_numpy(np.load(path))[None]).softmax(1)[0]
    assert dict(zip("abcd", scores.tolist())) == pytest.approx(pipeline.load(run).predict(path)[0]["scores"], abs=1e-5)


def test_evaluating_at_another_size_changes_the_buckets(small):
    run = train("run", *small, *QUICK, "sampler=buckets")
    for name, override in {"a": "collate.size=48", "b": "sampler.area_of=48", "c": "seed=0"}.items():
        clipline("evaluate", run, override, "--views", 1, "--crops", 1, "--output", name)
    assert lines("a/predictions.jsonl") == lines("b/predictions.jsonl") != lines("c/predictions.jsonl")
