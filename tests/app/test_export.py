import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pipeline.app.predicting.files import NewFiles
from pipeline.app.trained import for_new_files
from pipeline.training.world import World
from tests import pretrained
from tests.helpers import clipline, exit_code, forked, plain_decode, refusal, snapshot, train

# From decoded frames to scores, with nothing but the exported file and the notes beside it.
WITHOUT_CLIPLINE = """
import json, sys
sys.modules["pipeline"] = None
import numpy as np, onnxruntime, torch

for file in sys.argv[1:]:
    notes = json.load(open(file + ".json"))
    clip, crop = notes["preprocessing"]["clip"], notes["preprocessing"]["collate"]
    clips = []
    for frames in np.load("frames.npz").values():
        span = (clip["frames"] - 1) * clip["stride"] + 1
        frames = frames[(len(frames) - span) // 2 :][: span : clip["stride"]]
        side = round(min(frames.shape[1:3]) * crop["center_fraction"])
        top, left = (frames.shape[1] - side) // 2, (frames.shape[2] - side) // 2
        box = torch.from_numpy(frames[:, top : top + side, left : left + side].copy()).permute(0, 3, 1, 2)
        clips.append(torch.nn.functional.interpolate(box, crop["size"], mode="bilinear", antialias=True))
    if file.endswith(".onnx"):
        session = onnxruntime.InferenceSession(file)
        model = lambda inputs: torch.from_numpy(session.run(None, {notes["input"]["name"]: inputs.numpy()})[0])
    else:
        model = torch.export.load(file).module()
    outputs = torch.cat([model(part) for part in torch.stack(clips).split([1, len(clips) - 1])])
    assert notes["scores"] == "softmax" and "transformers" not in sys.modules
    np.save(file + ".npy", outputs.softmax(1).detach().numpy())
"""
QUICK = ["epochs=1", "steps_per_epoch=2", "batch_size=4", "loader.num_workers=0", "data.index_workers=0"]


def scores_of(run, paths):
    trained = for_new_files(run, None)
    return trained.score(NewFiles(trained, paths).catalog, 1, 1, World()).whole.results().scores


@pytest.mark.slow
def test_exported_models_give_the_runs_scores_without_clipline(own_videos, videos, tmp_path):
    data = ["data=folder", f"data.root={own_videos}", "clip.stride=2", *QUICK]
    runs = {
        "motion.onnx": train("motion", *data, "model=motion", "collate.size=24"),
        "vjepa.pt2": train("vjepa", *data, *pretrained.save(pretrained.vjepa2, tmp_path / "model")[0]),
    }
    shutil.rmtree(own_videos)
    shutil.rmtree(tmp_path / "model")
    for file, run in runs.items():
        clipline("export", run, file)
    paths = sorted(videos.glob("*/*"))[::2]
    np.savez("frames.npz", *map(plain_decode, paths))
    subprocess.run([sys.executable, "-I", "-c", WITHOUT_CLIPLINE, *runs], check=True)
    for file, run in runs.items():
        assert json.loads(Path(f"{file}.json").read_text())["classes"] == ["down", "left", "right", "up"]
        np.testing.assert_allclose(np.load(f"{file}.npy"), scores_of(run, paths), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "function"),
    [
        ("task=multilabel data.annotations=tags.csv collate=pad", "sigmoid"),
        ("task=regression data.annotations=tags.csv data.target=speed collate=resize", "identity"),
        ("experiment=contrastive", "l2_normalize"),
        ("experiment=next_frames", None),
    ],
)
def test_the_notes_say_how_each_tasks_outputs_become_scores(videos, overrides, function):
    rows = [f"{path.relative_to(videos)},all;{path.parent.name},{i}00" for i, path in enumerate(videos.glob("*/*"))]
    Path("tags.csv").write_text("\n".join(["path,label,speed", *rows]))
    run = train("run", "data=folder", f"data.root={videos}", "collate.size=[16,24]", *QUICK, *overrides.split())
    clipline("export", run, "out/model.pt2")
    notes = json.loads(Path("out/model.pt2.json").read_text())
    assert notes["scores"] == function
    assert notes["input"]["shape"][2:] == [3, 16, 24]
    crop = notes["preprocessing"]["collate"]
    assert ("whole frame" in crop["box"], "black bars" in crop["resize"]) == (
        "collate" in overrides,
        "pad" in overrides,
    )
    assert sorted(path.name for path in Path("out").iterdir()) == ["model.pt2", "model.pt2.json"]


@pytest.mark.slow
def test_a_head_on_arrays_exports_too():
    clipline("export", train("run", "experiment=descriptors", "model=linear", *QUICK), "head.pt2")
    notes = json.loads(Path("head.pt2.json").read_text())
    assert (notes["input"]["dtype"], notes["scores"]) == ("float32", "softmax")


@pytest.mark.slow
@pytest.mark.parametrize("data", ["data=images", "data=frames", "data=mine"])
def test_a_run_on_pictures_exports_without_its_files(data, videos, nest, tmp_path):
    for video in videos.glob("[du]*/*"):
        folder = tmp_path / "pictures" / video.parent.name / video.stem
        folder.mkdir(parents=True)
        for number, frame in enumerate(plain_decode(video)[:8]):
            Image.fromarray(frame).save(folder / f"{number}.jpg")
    frames = {"_target_": "pipeline.catalog.sources.pictures.FrameFolders", "root": str(tmp_path / "pictures")}
    nest(one=frames, other=frames)
    own = QUICK[:-1] if data == "data=mine" else [*QUICK, "data.root=pictures"]
    run = train("run", data, *own, "collate.size=16", "model.width=4")
    trained = for_new_files(run, None)
    builder = trained.builder(trained.job.source().load(["val"])["val"], 1, 1, World())
    inputs, network = builder[0].inputs, trained.runner(builder, World()).network.eval()
    shutil.rmtree("pictures")
    clipline("export", run, "model.pt2")
    torch.testing.assert_close(torch.export.load("model.pt2").module()(inputs), network(inputs))


def export_to_a_full_disk(run, file):
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))  # room for the notes, and not for the model
    assert f"{file} was not written: File too large. Free some space" in refusal("export", run, file)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.pt2", "model.onnx"])
def test_a_full_disk_is_named_and_leaves_an_earlier_export_whole(plain_run, name):
    (out := Path("out")).mkdir()
    (out / name).write_text("an earlier model")
    (out / f"{name}.json").write_text("its notes")
    before = snapshot(out)
    assert exit_code(forked(export_to_a_full_disk, plain_run, out / name)) == 0
    assert snapshot(out) == before


@pytest.mark.slow
def test_an_export_that_differs_from_the_run_is_not_kept(plain_run, monkeypatch):
    monkeypatch.setattr("torch.export.ExportedProgram.module", lambda self: lambda inputs: torch.ones(len(inputs), 4))
    assert "differs from the run's" in refusal("export", plain_run, "out/model.pt2")
    assert "must end in .onnx" in refusal("export", plain_run, "out/model.pth")
    assert not list(Path("out").iterdir())


@pytest.mark.slow
def test_a_preview_shows_what_a_run_then_gets(plain_run, small):
    clipline("preview", "before.png", *small, "--step", 5, "--clips", 5)
    clipline("replay", plain_run, "--step", 5, "--picture", "after.png")
    assert np.array_equal(Image.open("before.png"), Image.open("after.png"))
    assert "must end in .png" in refusal("preview", *small)
    assert "Only cropped video" in refusal("preview", "rows.png", "experiment=descriptors")
