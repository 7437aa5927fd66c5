import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

import pipeline
from pipeline.models.small import MLP, Tiny
from pipeline.models.torchvision import Torchvision
from pipeline.models.tsm import Shift, TemporalShift
from tests.helpers import losses, spec_of, train

TORCHVISION = ["r3d_18", "r2plus1d_18", "mvit_v2_s", "swin3d_t"]
SHAPE = (2, 3, 32, 32)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TORCHVISION, "tsm"])
def test_each_model_runs_a_step_with_random_weights(videos, name, monkeypatch):
    monkeypatch.setattr("pipeline.runs.checkpoints.save_checkpoint", lambda *arguments: None)  # hundreds of MB
    # MViT takes only its full size, at which its backward pass would take ten seconds.
    smaller = ["model.freeze=['*']"] if name == "mvit_v2_s" else ["collate.size=32", "clip.frames=4"]
    data = [
        "data=folder",
        f"data.root={videos}",
        "data.val_fraction=0",
        "batch_size=1",
        "steps_per_epoch=1",
        "epochs=1",
    ]
    ((_, loss),) = losses(train("run", f"model={name}", "model.pretrained=false", *data, *smaller))
    assert 0 < loss < 10


@pytest.mark.parametrize("name", TORCHVISION)
def test_a_models_config_brings_what_its_weights_expect(name):
    config, own = pipeline.compose(f"model={name}"), torchvision.models.get_model_weights(name).DEFAULT
    transforms = own.transforms()
    assert (config.model.expects.mean, config.model.expects.std) == (transforms.mean, transforms.std)
    assert config.collate.size == transforms.crop_size[0]
    assert config.collate.center_fraction == transforms.crop_size[0] / transforms.resize_size[0]
    assert config.clip.fps in (15, 7.5)


def test_local_weights_give_the_original_models_features(tmp_path):
    original, clips = torchvision.models.video.r3d_18().eval(), torch.randn(1, *SHAPE)
    torch.save(original.state_dict(), tmp_path / "weights.pth")
    original.fc = torch.nn.Identity()
    network = Torchvision(name="r3d_18", weights="weights.pth").build_network(spec_of(SHAPE, 3)).eval()
    assert torch.equal(network.backbone(clips), original(clips.transpose(1, 2)))
    with pytest.raises(pipeline.UserError, match="is not for r2plus1d_18"):
        Torchvision(name="r2plus1d_18", weights="weights.pth").build_network(spec_of(SHAPE, 3))


def test_without_a_shift_tsm_is_the_mean_of_the_image_model(tmp_path):
    original, clips = timm.create_model("resnet10t", num_classes=0, zero_init_last=False).eval(), torch.randn(1, *SHAPE)
    save_file(original.state_dict(), tmp_path / "model.safetensors")
    still, shifting = (
        TemporalShift(name="resnet10t", weights="model.safetensors", shift_share=share) for share in (0, 0.125)
    )
    truth = original(clips[0]).mean(0, keepdim=True)
    assert torch.allclose(still.build_network(spec_of(SHAPE, 3)).eval().backbone(clips), truth, atol=1e-4)
    assert not torch.allclose(shifting.build_network(spec_of(SHAPE, 3)).eval().backbone(clips), truth, atol=1e-4)


def test_the_shift_stays_inside_each_clip():
    shift = Shift(0.25)
    frames = shift.fold_time(None, [torch.arange(1.0, 7).view(2, 3, 1, 1, 1).expand(2, 3, 4, 1, 1)])
    assert shift.shift(None, [frames]).view(6, 4).T.tolist() == [
        [2, 3, 0, 5, 6, 0],
        [0, 1, 2, 0, 4, 5],
        *[[1, 2, 3, 4, 5, 6]] * 2,
    ]


def test_a_failed_download_says_so(monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(pipeline.UserError, match=r"(?s)could not be downloaded.*model\.weights=FILE"):
        Torchvision(name="r3d_18").build_network(spec_of(SHAPE, 3))


def test_frozen_parts_keep_their_weights_and_statistics():
    network = (
        TemporalShift(name="resnet10t", pretrained=False, freeze=["conv1", "layer1"])
        .build_network(spec_of(SHAPE, 3))
        .train()
    )
    before = {key: value.clone() for key, value in network.backbone.state_dict().items()}
    network(torch.rand(2, *SHAPE) * 255).sum().backward()
    torch.optim.SGD(network.parameters(), 1).step()
    changed = {
        key.split(".")[0] for key, value in network.backbone.state_dict().items() if not torch.equal(value, before[key])
    }
    assert changed == {"bn1", "layer2", "layer3", "layer4"}
    with pytest.raises(pipeline.UserError, match='no part "stem"'):
        Tiny(freeze=["stem"]).build_network(spec_of(SHAPE, 3))


def test_standardizing_copes_with_missing_and_constant_features():
    rows = torch.tensor([[[1000.0, 47.3, torch.nan]], [[1004.0, 47.3, torch.nan]]] * 99, dtype=torch.float64)
    network = MLP().build_network(spec_of((1, 3), 1))
    network.standardize(rows)
    assert (network.mean[0], network.std[0]) == (1002, 2)
    assert network(rows + 1).abs().max() < 10
    with torch.autocast("cpu", torch.bfloat16):
        assert network(rows).dtype == torch.float32
