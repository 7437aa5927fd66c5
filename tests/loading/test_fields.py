import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2.functional import resized_crop

import pipeline
from pipeline.runs.mapping_log import read_steps
from pipeline.video import VideoReader
from pipeline.video.synthetic import frame_number
from tests.helpers import AWKWARD, clipline, lines, plain_decode, refusal, summary, train


def batches(*overrides, split="train"):
    with pipeline.open_batches(pipeline.compose(*overrides, "loader.num_workers=0"), split) as found:
        return list(found)


def truth(root, path, logged, size):
    frames = torch.from_numpy(plain_decode(root / path)[logged["frames"]]).permute(0, 3, 1, 2)
    pixels = resized_crop(frames, *logged["crop"], size, antialias=True)
    return pixels.flip(-1) if logged["flip"] else pixels


def close(a, b):
    return a.shape == b.shape and (a.int() - b.int()).abs().max() <= 1


@pytest.mark.parametrize("split", ["train", "val"])
def test_future_frames_follow_the_inputs_in_the_same_box(small, videos, split):
    options = ["fields=[future]", "fields.future.length=3", "clip.stride=2", "collate=clip_crop", "collate.flip=true"]
    for batch in batches(*small, *options, "sampler.clips_per_video=20", "epochs=1", split=split)[:8]:
        for row, clip in enumerate(batch.receipt.clips):
            future = clip["fields"]["future"]
            assert future["frames"] == [clip["frames"][-1] + 2 * i for i in (1, 2, 3)]
            assert (future["crop"], future["flip"], "padded" in clip) == (clip["crop"], clip["flip"], False)
            assert close(batch["future"][row], truth(videos, clip["path"], future, [16, 16]))


def test_a_second_clip_has_its_own_start_and_box_and_costs_no_second_read(small, monkeypatch):
    reads, read = [], VideoReader.read
    monkeypatch.setattr(VideoReader, "read", lambda self, path, *rest: reads.append(path) or read(self, path, *rest))
    found = batches(*small, "experiment=contrastive", "batch_size=8", "cache=none")
    assert len(reads) == sum(len(batch.receipt.paths) for batch in found)
    for clip in (clip for batch in found for clip in batch.receipt.clips):
        assert clip["fields"]["second"]["frames"] != clip["frames"]
        assert clip["fields"]["second"]["crop"] != clip["crop"]
    first, second, _ = batches(*small, "experiment=contrastive", split="val")
    assert first.receipt.clips == second.receipt.clips


def test_damage_replaces_or_drops_every_field_of_a_clip(small, own_videos):
    shutil.copy(AWKWARD / "damaged_middle.mp4", own_videos / "up")
    options = [*small, f"data.root={own_videos}", "fields=[future]", "clip.frames=12", "fields.future.length=20"]
    found = batches(*options, "data.val_fraction=0", "collate.size=80")
    replaced = [(batch, row) for batch in found for row in batch.receipt.replaced]
    assert replaced
    for batch, row in replaced:
        numbers = [frame_number(frame) for frame in (*batch.inputs[row], *batch["future"][row])]
        assert numbers == list(range(numbers[0], numbers[0] + 32))
    found = batches(*options, "epochs=1", split="all")
    assert [clip["path"] for batch in found for clip in batch.receipt.dropped] == ["up/damaged_middle.mp4"]
    for batch in found:
        assert [frame_number(clip[0]) for clip in batch["future"]] == (batch.receipt.frames[:, -1] + 1).tolist()


@pytest.mark.slow
def test_the_log_replay_and_diff_cover_every_field(small, videos, tmp_path):
    def table(name, note):
        rows = [f"{path.relative_to(videos)},{path.parent.name},{note}" for path in videos.glob("*/*")]
        (tmp_path / name).write_text("\n".join(["path,label,note", *rows]))
        return [*small, "epochs=1", "fields=[future]", f"data.annotations={name}", "data.keep=[note]"]

    run = train("run", *table("a.csv", "one"), report=True)
    assert lines(run / "mappings/train/rank0.jsonl")[0]["format"] == 2
    assert list(next(read_steps(run)).clips[0]["fields"]) == ["note", "future"]
    clipline("replay", run, "--step", 1, "--save", "batch.pt", "--picture", "batch.png")
    assert torch.load("batch.pt")["note"] == ["one"] * 5
    assert Image.open("batch.png").height > 5 * 2 * 112
    assert 'digest of the field "note"' in refusal("diff", run, train("other", *table("b.csv", "two")))
    clipline("replay", run)
    assert 'field "note"' in refusal("replay", run, "data.annotations=b.csv")
    assert "kept columns of" in refusal("train", *table("b.csv", "two"), "resume=auto", "hydra.run.dir=run")
    longer = ["fields.future.length=3", "resume=auto", "hydra.run.dir=run"]
    assert "fields.future.length was 2" in refusal("train", *table("a.csv", "one"), *longer)


@pytest.mark.parametrize("collate", ["clip_crop", "batch_crop", "center_crop", "resize"])
@pytest.mark.parametrize("size", [[12, 30], [30, 12]])
@pytest.mark.slow
def test_any_height_and_width(small, videos, collate, size):
    options = [*small, f"collate={collate}", f"collate.size={size}".replace(" ", ""), "collate.flip=true", "epochs=1"]
    training, validation = batches(*options)[0], batches(*options, split="val")[0]
    for batch in (training, validation):
        for pixels, clip in zip(batch.inputs, batch.receipt.clips):
            assert close(pixels, truth(videos, clip["path"], clip, size))
    _, _, height, width = validation.receipt.crops[0]
    if collate == "resize":
        assert (height, width) == (64, 80)
    else:
        assert width / height == pytest.approx(size[1] / size[0], rel=0.05)


def test_padding_keeps_the_whole_frame_and_its_shape(small, videos):
    batch = batches(*small, "collate=pad", "collate.size=[40,20]", "epochs=1", split="val")[0]
    clip = batch.receipt.clips[0]
    assert close(batch.inputs[0, ..., 12:28, :], truth(videos, clip["path"], clip, [16, 20]))
    assert (clip["crop"], batch.inputs[..., :12, :].max(), batch.inputs[..., 28:, :].max()) == ([0, 0, 64, 80], 0, 0)
    assert summary(train("run", *small, "collate=pad", "collate.size=[40,20]", "epochs=1"))["steps"] == 4


def test_a_flip_swaps_the_tags_of_left_and_right(small):
    (batch, *_) = batches(*small, "task=multilabel", "collate=clip_crop", "collate.flip=true", "batch_size=16")
    classes, swapped = ["down", "left", "right", "up"], {"left": "right", "right": "left"}
    for tags, clip in zip(batch["labels"], batch.receipt.clips):
        name = clip["path"].split("/")[0]
        assert tags.tolist() == np.eye(4)[classes.index(swapped.get(name, name) if clip["flip"] else name)].tolist()
