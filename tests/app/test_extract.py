import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.errors import BadFile
from pipeline.models.small import Tiny
from pipeline.video import VideoReader
from tests import pretrained
from tests.helpers import clipline, plain_decode, refusal, snapshot, spec_of, summary, train
from tests.training.test_distributed import on_ranks

QUICK = ["loader.num_workers=0", "data.index_workers=0", "batch_size=5"]


def features(folder):
    return {str(path.relative_to(folder)): np.load(path) for path in sorted(Path(folder).rglob("*.npy"))}


@pytest.fixture
def whole_frames(plain_run, videos):
    """Options under which a clip is the decoded frames as they are, and the run's features of such frames."""
    height, width = plain_decode(videos / "up/000.mp4").shape[1:3]
    network = Tiny(width=4).build_network(spec_of((8, 3, height, width), 4))
    network.load_state_dict(torch.load(plain_run / "checkpoints/best.pt", weights_only=True)["model"])
    network.head = torch.nn.Identity()

    def truth(frames):
        return network(torch.from_numpy(frames).permute(0, 3, 1, 2)[None])[0].detach().numpy()

    return ["--from", plain_run, "collate=resize", f"collate.size=[{height},{width}]", *QUICK], truth


def test_features_are_the_runs_own_pooled_or_over_time(whole_frames, videos):
    options, truth = whole_frames
    clipline("extract", "pooled", *options, "--views", 2)
    clipline("extract", "rows", *options, "--every", 11)
    pooled, rows = features("pooled"), features("rows")
    assert list(pooled) == list(rows) == [f"{path.relative_to(videos)}.npy" for path in sorted(videos.glob("*/*"))]
    for name in pooled:
        frames = plain_decode(videos / name.removesuffix(".npy"))
        np.testing.assert_allclose(pooled[name], (truth(frames[:8]) + truth(frames[-8:])) / 2, atol=1e-5)
        expected = [truth(frames[start : start + 8]) for start in range(0, len(frames) - 7, 11)]
        np.testing.assert_allclose(rows[name], expected, atol=1e-5)


def test_a_segment_has_features_of_its_own_frames_alone(whole_frames, videos):
    options, truth = whole_frames
    Path("labels.csv").write_text("path,start,end,label\nup/000.mp4,0,8,a\nup/000.mp4,10,18,b\nleft/001.mp4,,,a\n")
    table = ["data.annotations=labels.csv", "data.time_unit=frames"]
    clipline("extract", "out", *options, *table)
    data = Job.of(resolved(pipeline.compose("data=descriptors", "data.root=out", *table, *QUICK))).data
    catalog, frames = data.load(["all"])["all"], plain_decode(videos / "up/000.mp4")
    assert catalog.labels.tolist() == [0, 1, 0]
    for item, first in enumerate([0, 10]):
        np.testing.assert_allclose(np.load(f"out/{catalog.path(item)}"), truth(frames[first : first + 8]), atol=1e-5)


@pytest.mark.parametrize(
    ("header", "row", "task"),
    [
        (None, None, "classification"),
        ("", "{folder}/{stem}.mp4 {folder}", "classification"),
        ("path;label", "{folder}\\{stem};{folder}", "classification"),
        ("path,start,end,label", "{folder}/{stem}.mp4,0,0.3,a\n{folder}/{stem}.mp4,0.3,0.7,b", "classification"),
        ("path,label", "{folder}/{stem}.MP4,{folder};all", "multilabel"),
    ],
)
@pytest.mark.slow
def test_the_same_annotations_give_the_same_labels_and_split(videos, header, row, task):
    table = [f"task={task}", "data.val_fraction=0.34", *QUICK]
    if row:
        rows = [row.format(folder=path.parent.name, stem=path.stem) for path in sorted(videos.glob("*/*"))]
        Path("labels.txt").write_text("\n".join([header, *rows]))
        table.append("data.annotations=labels.txt")
    of_videos, of_features = ["data=folder", f"data.root={videos}"], ["data=descriptors", "data.root=out"]
    clipline("extract", "out", *of_videos, *table, "collate.size=16")
    before, after = (
        Job.of(resolved(pipeline.compose(*each, *table))).source().load() for each in (of_videos, of_features)
    )
    assert before.classes == after.classes
    for split in ("train", "val"):
        assert before[split].labels.tolist() == after[split].labels.tolist()
        assert all(after[split].path(i).startswith(before[split].path(i)) for i in range(len(before[split])))


def test_a_pretrained_models_features_train_a_head(videos, tmp_path):
    model, *_ = pretrained.save(pretrained.vjepa2, tmp_path / "model")
    rows = [f"{path.relative_to(videos)},{path.parent.name}" for path in videos.glob("*/*")]
    Path("labels.csv").write_text("\n".join(["path,label", *rows]))
    clipline("extract", "out", *model, "data=list", f"data.root={videos}", "data.annotations=labels.csv", *QUICK)
    assert {each.shape for each in features("out").values()} == {(24,)}
    head = ["experiment=descriptors", "model=linear", "data.root=out", "data.annotations=labels.csv", "epochs=1"]
    result = summary(train("run", *head, *QUICK))
    assert result["train_items"] + result["val_items"] == 12


def test_a_second_call_does_only_what_is_left(own_videos, capsys):
    command = ["extract", "out", "data=folder", f"data.root={own_videos}", "collate.size=16", *QUICK]
    clipline(*command)
    assert "weights are random" in capsys.readouterr().err
    before = features("out")
    Path("out/up/001.mp4.npy").rename("out/up/.001.mp4.npy.part")  # as a kill leaves it
    shutil.copyfile(own_videos / "down/000.mp4", own_videos / "left/000.mp4")
    clipline(*command, "batch_size=2")
    assert "of which 10 were done before" in capsys.readouterr().out
    after, before["left/000.mp4.npy"] = features("out"), before["down/000.mp4.npy"]
    assert list(after) == list(before)
    np.testing.assert_allclose(list(after.values()), list(before.values()), atol=1e-5)


def test_a_folder_never_mixes_features(videos):
    command = ["extract", "out", "data=folder", f"data.root={videos}", "collate.size=16", *QUICK]
    clipline(*command)
    before = snapshot(Path("out"))
    assert "clip.stride was 1, and is now 2" in refusal(*command, "clip.stride=2")
    assert "--every was None" in refusal(*command, "--every", 4)
    assert "weights" in refusal(*command, "seed=1")
    assert "normalisation" in refusal(*command, "+model.expects.mean=[0,0,0]")
    assert snapshot(Path("out")) == before
    Path("out/.features.json").unlink()
    assert "did not write" in refusal(*command)


def test_an_item_with_a_damaged_clip_is_named_and_left_out(videos, monkeypatch):
    def read(self, path, index, frames, plain=VideoReader.read):
        if path.match("up/001.mp4") and frames[-1] == index.length - 1:
            raise BadFile(path, "damaged")
        return plain(self, path, index, frames)

    monkeypatch.setattr(VideoReader, "read", read)
    message = refusal("extract", "out", "data=folder", f"data.root={videos}", "collate.size=16", "--views", 3, *QUICK)
    assert message.splitlines()[1:] == ["up/001.mp4"]
    assert len(features("out")) == 11


@pytest.mark.slow
def test_two_ranks_write_what_one_does(plain_run):
    clipline("extract", "one", "--from", plain_run, *QUICK)
    on_ranks(2, clipline, "extract", "two", f"--from={plain_run}", *QUICK)
    one, two = features("one"), features("two")
    assert list(one) == list(two)
    np.testing.assert_allclose(list(one.values()), list(two.values()), atol=1e-5)
