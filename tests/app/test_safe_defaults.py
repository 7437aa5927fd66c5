"""No default teaches a model the wrong thing."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

import pipeline
from pipeline.app.config import resolved
from pipeline.models.network import Network
from pipeline.runs.mapping_log import read_steps
from tests import episodes
from tests.helpers import clipline, paths_in, refusal, train

OWN = ["data=folder", "data.root=clips"]
UCF = ["data=ucf101", "data.root=clips", "data.annotations=lists"]


@pytest.mark.parametrize(
    "overrides, flips",
    [
        (["experiment=motion", "data.root=clips"], False),
        (["experiment=finetune", "data.root=clips"], False),
        (["experiment=batch_crop", *OWN], False),
        (["experiment=image_crop", "data.root=clips"], False),
        (["augment=videomae", *OWN], False),
        (["experiment=keypoints", "augment=simclr"], False),
        (["experiment=imitation", "augment=simclr"], False),
        (["experiment=batch_crop"], True),
        (["experiment=ucf101", *UCF[1:]], True),
        (["experiment=motion", *UCF], True),
        (["experiment=contrastive", "augment=simclr", *OWN], True),
        (["augment=simclr", "augment.flip=true", *OWN], True),
    ],
)
def test_clips_are_flipped_only_where_the_labels_are_known_or_on_request(overrides, flips):
    assert pipeline.compose(*overrides).collate.flip is flips


def test_a_robots_cameras_are_neither_cropped_nor_flipped():
    options = ["data=lerobot", f"data.root={episodes.EPISODES}", "augment=simclr", "collate.size=8", "model.width=2"]
    run = train("run", *options, "epochs=1", "steps_per_epoch=1")
    clips = next(read_steps(run)).clips
    assert len({(*clip["crop"], clip["flip"]) for clip in clips}) == 1
    assert clips[0]["crop"][:2] == [0, 0] and not clips[0]["flip"]
    assert 'not the "action"' in refusal("train", *episodes.options(), "collate.flip=true")


@pytest.mark.parametrize(
    "overrides, rate",
    [
        (["model=timm"], 0.0001),
        (["model=r3d_18", "task=regression"], 0.0001),
        (["model=timm", "model.pretrained=false"], 0.003),
        (["model=timm", "model.freeze=['*']"], 0.003),
        (["task=regression"], 0.0003),
        (["experiment=netcdf"], 0.003),
        ([], 0.003),
    ],
)
def test_the_learning_rate_suits_the_model_and_the_task(overrides, rate):
    assert pipeline.compose(*overrides).optimizer.lr == rate


def test_a_batch_norm_never_trains_on_padding():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    layers.register_forward_pre_hook(lambda _, inputs: inputs[0].transpose(1, 2))
    network = Network(layers, nn.Identity(), torch.zeros(2), torch.ones(2))
    rows, lengths = torch.randn(2, 9, 2), torch.tensor([4, 9])
    outputs = network.train()(rows, lengths)
    assert layers[1].training
    alone = torch.cat([network.eval()(clip[None, :length]) for clip, length in zip(rows, lengths)])
    assert torch.allclose(outputs, alone)


def test_a_new_batch_norm_gets_the_statistics_of_real_frames(small):
    model = ["model=timm", "model.name=test_resnet", "model.pretrained=false", "clip=whole", "clip.stride=8"]
    options = [each for each in small if each != "model.width=4"]
    run = train("run", *options, *model, "epochs=1", "steps_per_epoch=2")
    state = torch.load(run / "checkpoints/last.pt")["model"]
    assert state["backbone.bn1.num_batches_tracked"] == 1 and state["backbone.bn1.running_mean"].all()


@pytest.mark.parametrize("choice", ["timm", "tsm"])
@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "resnetv2_50x1_bit.goog_in21k_ft_in1k", "convnext_tiny.fb_in22k_ft_in1k_384"]
)
def test_a_timm_model_gets_what_its_own_transforms_do(choice, name):
    own = timm.get_pretrained_cfg(name)
    values = resolved(pipeline.compose(f"model={choice}", f"model.name={name}"))
    assert (values["collate"]["size"], values["collate"]["whole_frame"]) == (
        own.input_size[1],
        own.crop_mode == "squash",
    )
    assert values["model"]["expects"]["mean"] == list(own.mean)


def test_a_torchvision_model_gets_what_its_own_transforms_do():
    own = torchvision.models.video.Swin3D_S_Weights.DEFAULT.transforms()
    values = resolved(pipeline.compose("model=r3d_18", "model.name=swin3d_s"))
    assert (values["collate"]["size"], values["clip"]["frames"], values["collate"]["center_fraction"]) == (
        224,
        32,
        0.875,
    )
    assert np.allclose(values["model"]["expects"]["std"], own.std)


@pytest.mark.parametrize("experiment", ["contrastive", "masked"])
def test_a_projects_data_and_model_serve_for_pretraining_too(experiment, videos, monkeypatch, projects_come_and_go):
    clipline("new", "my_own")
    monkeypatch.chdir("my_own")
    default = Path("conf/experiment/default.yaml")
    text = default.read_text().replace("/data: synthetic", "/data: folder")
    default.write_text(f"{text}data:\n  root: {videos}\n")
    short = ["epochs=1", "steps_per_epoch=1", "batch_size=4", "collate.size=16"]
    first = train("first", f"experiment={experiment}", *short)
    assert len(paths_in(first, "train") | paths_in(first, "val")) == 12
    assert not paths_in(train("second", "model.weights=first", *short), "val") & paths_in(first, "train")
    assert pipeline.compose(f"experiment={experiment}", "data=synthetic").data.root is None
    assert pipeline.compose("experiment=keypoints").data.root is None


def test_an_experiment_takes_all_that_the_projects_data_brings(project):
    choice = "# @package _global_\ndefaults:\n  - override /data: images\n"
    project("conf/experiment/default.yaml", choice + "data:\n  columns: {path: photo}")
    config = pipeline.compose("experiment=contrastive", "data.columns.label=kind")
    assert (config.clip.frames, config.data.columns.path, config.data.columns.label) == (1, "photo", "kind")
    assert config.task == pipeline.compose("experiment=contrastive", "data=images").task
