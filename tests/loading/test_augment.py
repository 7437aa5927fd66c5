"""Against timm and torchvision, whose operations the recipes name."""

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import auto_augment

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.loading.augment import operations, rand_augment
from pipeline.loading.augment.base import Augment
from pipeline.loading.collate.base import Draw
from tests.helpers import refusal
from tests.loading.test_contract import contents, delivered

DOWN, ACROSS = np.indices((48, 48))[..., None] / 9
PICTURE = (120 + 50 * np.sin(DOWN + np.arange(3)) + 45 * np.cos(ACROSS * [1, 2, 0.5])).astype(np.uint8)
COLOUR_OPERATIONS = "AutoContrast Equalize Invert PosterizeIncreasing SolarizeIncreasing SolarizeAdd ColorIncreasing"
COLOUR_OPERATIONS += " ContrastIncreasing BrightnessIncreasing SharpnessIncreasing"


def clip(frames=1):
    return np.stack([PICTURE.transpose(2, 0, 1)] * frames)


@pytest.mark.parametrize(("number", "name"), list(enumerate(COLOUR_OPERATIONS.split())))
def test_rand_augments_colours_are_timms(number, name, monkeypatch):
    monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value: value)
    truth = np.asarray(auto_augment.AugmentOp(name, prob=1, magnitude=7)(Image.fromarray(PICTURE)))
    ours = rand_augment._operations(0.7, 0.7, (48, 48))[number](torch.from_numpy(clip()))
    assert np.abs(ours[0].permute(1, 2, 0).numpy().astype(int) - truth).mean() < 1


def test_a_turn_is_pillows():
    truth = np.asarray(Image.fromarray(PICTURE).rotate(21, Image.Resampling.BILINEAR, fillcolor=(128, 128, 128)))
    ours = operations.warped(torch.from_numpy(clip()), operations.move((48, 48), degrees=21))
    assert np.abs(ours[0].permute(1, 2, 0).numpy().astype(int) - truth).mean() < 1


@pytest.mark.parametrize("recipe", ["light", "simclr", "videomae"])
def test_one_draw_serves_a_whole_clip_and_each_clip_has_its_own(recipe):
    augment = Job.of(resolved(pipeline.compose(f"augment={recipe}", "augment.erase_chance=0"))).augment
    results = []
    for slot in (0, 0, *range(1, 12)):
        augment.apply(frames := clip(3), Draw(5, slot, ()))
        assert (frames == frames[0]).all()
        results.append(frames.tobytes())
    assert results[0] == results[1] and len(set(results)) >= 9


def test_erasing_gives_noise_that_the_model_finds_standard():
    augment = Augment(erase_chance=1, mean=(0.4, 0.5, 0.6), std=(0.1, 0.15, 0.12))
    augment.apply(frames := np.zeros((40, 3, 48, 48), np.uint8), Draw(0, 0, ()))
    box = frames.any(axis=(0, 1))
    assert 0.015 < box.mean() < 0.35 and box.sum() == box.any(0).sum() * box.any(1).sum()
    standard = (frames[..., box] / 255 - np.reshape(augment.mean, (3, 1))) / np.reshape(augment.std, (3, 1))
    assert standard.mean(axis=(0, 2)) == pytest.approx(0, abs=0.1)
    assert standard.std(axis=(0, 2)) == pytest.approx(1, abs=0.1)


def test_a_recipe_sets_the_crops_defaults_and_leaves_validation_alone(small):
    config = pipeline.compose("augment=videomae", "collate=clip_crop")
    assert (config.collate.flip, config.collate.scale) == (True, [0.08, 1])
    assert not pipeline.compose("augment=videomae", "collate.flip=false").collate.flip
    options = [*small, "epochs=1", "loader.num_workers=0"]
    assert contents(delivered(*options, "augment=videomae", split="val")) == contents(delivered(*options, split="val"))
    assert "augment=none" in refusal("check", "experiment=descriptors", "augment=light")


def test_future_frames_share_the_warp_and_a_second_clip_has_its_own(small):
    batch = delivered(*small, "epochs=1", "loader.num_workers=0", "augment=light", "fields=[future,second]")[0]
    for logged in batch.receipt.clips:
        assert logged["warp"] == logged["fields"]["future"]["warp"] != logged["fields"]["second"]["warp"]
