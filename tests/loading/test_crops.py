import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from pipeline import UserError
from pipeline.catalog.sources.folder import Videos
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.base import Draw
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.loading.collate.crop import Crop
from pipeline.loading.collate.crops import BatchCrop, CenterCrop
from pipeline.plans import Box
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule
from pipeline.video import VideoReader
from tests.helpers import plain_decode


def builder_of(root, collate, **sampler):
    catalog = Videos(root=root).load(["all"])["all"]
    return BatchBuilder(Schedule(catalog, PerVideo(**sampler), Dense(frames=4, stride=3), batch_size=8), collate)


@pytest.mark.parametrize("kind", [BatchCrop, ClipCrop, CenterCrop])
def test_delivered_pixels_are_the_logged_crop_of_a_plain_decode(videos, kind):
    batch = builder_of(videos, kind(size=40, flip=True))[0]
    for pixels, clip in zip(batch.inputs, batch.receipt.clips):
        frames = torch.from_numpy(plain_decode(videos / clip["path"])[clip["frames"]]).permute(0, 3, 1, 2)
        truth = v2.functional.resized_crop(frames, *clip["crop"], [40, 40], antialias=True)
        assert (pixels.int() - (truth.flip(-1) if clip["flip"] else truth)).abs().max() <= 1


def test_a_batch_has_one_crop_or_one_for_each_clip(videos):
    shared, own = (
        [builder_of(videos, kind())[step].receipt.crops for step in range(5)] for kind in (BatchCrop, ClipCrop)
    )
    assert [len(np.unique(crops, axis=0)) for crops in shared] == [1] * 5
    assert len(np.unique(np.concatenate(shared), axis=0)) == 5
    assert len(np.unique(np.concatenate(own), axis=0)) == 40


@given(st.integers(1, 2000), st.integers(1, 2000), st.integers(0, 10**9))
def test_boxes_lie_inside_any_frame(height, width, seed):
    for crop in (BatchCrop(), ClipCrop(), CenterCrop(crops=3)):
        box = crop.box(height, width, Draw(seed, seed % 7, (240, 320, 3)))
        assert 0 <= box.top < box.top + box.height <= height
        assert 0 <= box.left < box.left + box.width <= width


def test_other_sizes_get_the_same_relative_box():
    small, large = (BatchCrop().box(240 * k, 320 * k, Draw(1, k, (240, 320, 3))) for k in (1, 3))
    assert [3 * value for value in small] == list(large)


def test_three_crops_cover_the_long_side():
    boxes = [CenterCrop(crops=3, center_fraction=1).box(100, 200, Draw(0, slot, ())) for slot in range(3)]
    assert boxes == [(0, 0, 100, 100), (0, 50, 100, 100), (0, 100, 100, 100)]


def test_a_flip_swaps_left_and_right(videos):
    builder = builder_of(videos, ClipCrop(flip=True))
    found = {
        (clip["path"].split("/")[0], clip["flip"], clip["label"]) for i in range(6) for clip in builder[i].receipt.clips
    }
    assert {(name, label) for name, flip, label in found if flip} == {("down", 0), ("left", 2), ("right", 1), ("up", 3)}
    assert {(name, label) for name, flip, label in found if not flip} == {
        ("down", 0),
        ("left", 1),
        ("right", 2),
        ("up", 3),
    }
    classes = ["Pushing it from left to right", "Pushing it from right to left", "upright", "left alone"]
    assert ClipCrop(flip=True).flipped_labels(classes) == [1, 0, 2, 3]


@pytest.mark.parametrize("transform", [v2.Resize(9), v2.Normalize([0], [1])])
def test_a_transform_must_keep_the_shape_and_dtype(videos, transform):
    with pytest.raises(UserError, match="keep uint8"):
        builder_of(videos, ClipCrop(transforms=[transform]))[0]


def test_clips_of_one_video_are_read_in_one_pass(videos, monkeypatch):
    reads, read = [], VideoReader.read
    monkeypatch.setattr(VideoReader, "read", lambda *arguments: reads.append(1) or read(*arguments))
    assert len(builder_of(videos, ClipCrop(), clips_together=4)[0].inputs) == 8
    assert len(reads) == 2


def test_a_subclass_validates_as_itself_and_gives_up_only_a_random_box():
    class Region(Crop):
        def box(self, height, width, draw):
            return Box(1, 2, 4, 4)

    class Negative(ClipCrop):
        def copy_clip(self, frames, out, draw):
            return super().copy_clip([255 - frame for frame in frames], out, draw)

    frame, out = np.arange(8 * 12 * 3).astype(np.uint8).reshape(8, 12, 3), np.zeros((1, 3, 4, 4), np.uint8)
    assert Region(size=4, flip=True).validation().copy_clip([frame], out, Draw(0, 0, frame.shape)) == (
        (1, 2, 4, 4),
        False,
    )
    assert np.array_equal(out[0].transpose(1, 2, 0), frame[1:5, 2:6])
    Negative(size=4, center_fraction=0.5).validation().copy_clip([frame], out, Draw(0, 0, frame.shape))
    assert np.array_equal(out[0].transpose(1, 2, 0), 255 - frame[2:6, 4:8])
