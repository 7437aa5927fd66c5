"""timm's models, a run's backbone in a new run, and layer-wise rates."""

import pytest
import timm
import timm.data
import timm.optim
import torch
import torchvision
from safetensors.torch import save_file

import pipeline
import pipeline.app.resolvers
from pipeline.models.network import Network
from pipeline.models.small import Linear, Tiny
from pipeline.models.timm import Timm
from pipeline.training.optimizers.base import depths_below_the_head
from pipeline.training.optimizers.stock import SGD, AdamW
from tests.helpers import refusal, spec_of, train, weights

SHAPE = (2, 3, 32, 32)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "vit_tiny_patch16_384", "test_vit"])
def test_timm_brings_what_its_weights_expect(name):
    config = pipeline.compose("model=timm", f"model.name={name}")
    own = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    assert (config.collate.size, config.collate.center_fraction) == (own["input_size"][1], own["crop_pct"])
    assert (tuple(config.model.expects.mean), tuple(config.model.expects.std)) == (own["mean"], own["std"])


@pytest.mark.parametrize(("name", "options"), [("test_resnet", {}), ("test_vit", {"img_size": 32})])
def test_timm_gives_the_mean_of_each_clips_frames(name, options):
    original, clips = timm.create_model(name, num_classes=0, **options).eval(), torch.randn(3, *SHAPE)
    save_file(original.state_dict(), "model.safetensors")
    network = Timm(name=name, weights="model.safetensors").build_network(spec_of(SHAPE, 3)).eval()
    assert torch.allclose(network.backbone(clips), torch.stack([original(clip).mean(0) for clip in clips]), atol=1e-4)


def test_a_name_that_timm_lacks_gets_a_message():
    assert "no model" in refusal("check", "model=timm", "model.name=resnet19")
    assert "resnet18.a1_in1k" in refusal("check", "model=timm", "model.name=resnet18.a9")


def test_a_linear_model_is_its_head_on_the_mean_row():
    rows, network = torch.randn(5, 3, 7), Linear().build_network(spec_of((3, 7), 2))
    assert torch.allclose(network(rows), network.head(rows.mean(1)), atol=1e-6)


@pytest.mark.parametrize(("ending", "name"), [("", "best"), ("/checkpoints/previous.pt", "previous")])
@pytest.mark.slow
def test_a_new_run_starts_from_an_earlier_runs_backbone(plain_run, small, ending, name):
    frozen = ["model.freeze=['*']", "epochs=1", "steps_per_epoch=1", "loader.num_workers=0", "seed=1"]
    new, old = weights(train("run", *small, *frozen, f"model.weights={plain_run}{ending}")), weights(plain_run, name)
    assert {key for key in old if old[key] != new[key]} == {"head.1.weight", "head.1.bias"}


def test_a_run_replaces_the_download_and_brings_its_normalisation(videos):
    data = ["data=folder", f"data.root={videos}", "epochs=1", "steps_per_epoch=1", "loader.num_workers=0"]
    model = ["model=timm", "model.name=test_resnet", "model.pretrained=false", "model.expects.mean=[0.2,0.2,0.2]"]
    old = weights(train("run", *data, *model, "collate.size=32"), "best")
    new = Timm(name="test_resnet", weights="run").build_network(spec_of(SHAPE, 9)).state_dict()
    assert {key for key in old if old[key] != new[key].numpy().tobytes()} == {"head.1.weight", "head.1.bias"}


def test_weights_of_another_model_or_of_no_run_get_a_message(plain_run):
    with pytest.raises(pipeline.UserError, match=r"another model.* is \[4, 3, 3, 3, 3\] there, and \[8,"):
        Tiny(width=8, weights=plain_run).build_network(spec_of(SHAPE, 3))
    with pytest.raises(pipeline.UserError, match="neither a run's folder nor a checkpoint"):
        Tiny(weights="nowhere").build_network(spec_of(SHAPE, 3))


def test_a_model_with_weights_of_its_own_keeps_them():
    class Own(Tiny):
        weights: str = "IMAGENET1K_V1"

    assert Own().build_network(spec_of(SHAPE, 3)).features == 64


def test_each_layer_learns_more_slowly_than_the_one_after_it():
    network = Timm(name="test_vit", pretrained=False).build_network(spec_of(SHAPE, 3))
    recipe = SGD(lr=0.1, layer_decay=0.5, weight_decay=0.3)
    groups = {
        id(each): group for group in recipe.build(recipe.groups(network)).param_groups for each in group["params"]
    }
    # timm numbers the same layers, but for the last norm, which it puts with the head.
    theirs = timm.optim.param_groups_layer_decay(timm.create_model("test_vit"), layer_decay=0.5)
    scales = sorted({group["lr_scale"] for group in theirs})
    rates = {name: groups[id(each)]["lr"] / 0.1 for name, each in network.named_parameters()}
    order = ["backbone.pos_embed", *(f"backbone.blocks.{i}.mlp.fc1.bias" for i in range(6)), "head.1.weight"]
    assert [rates[name] for name in order] == pytest.approx(scales)
    assert all(groups[id(each)]["weight_decay"] == (0.3 if each.ndim > 1 else 0) for each in network.parameters())


@pytest.mark.parametrize(
    ("make", "layers"),
    [
        (lambda: Tiny().backbone(SHAPE, True)[0], 3),
        (lambda: timm.create_model("resnet18"), 8),
        (lambda: timm.create_model("swin_tiny_patch4_window7_224"), 12 + 3),  # blocks, and the steps between stages
        (lambda: torchvision.models.video.r3d_18(), 1 + 8),
    ],
)
def test_layers_are_a_backbones_blocks(make, layers):
    with torch.device("meta"):
        depths = depths_below_the_head(Network(make(), torch.nn.Linear(1, 1), torch.zeros(1), torch.ones(1)))
    assert list(depths.values()) == sorted(depths.values(), reverse=True)
    assert set(range(layers + 1)) <= set(depths.values()) <= set(range(layers + 2))


def test_layer_decay_keeps_the_order_by_which_checkpoints_know_the_parameters():
    network = Tiny().build_network(spec_of(SHAPE, 3))
    plain, decayed = AdamW().groups(network), AdamW(layer_decay=0.5).groups(network)
    assert len(plain) == 2 < len(decayed)
    assert [id(p) for group in plain for p in group["params"]] == [id(p) for group in decayed for p in group["params"]]


def test_layer_decay_scales_each_layers_step_in_a_run(small):
    options = [*small, "optimizer=sgd", "epochs=1", "steps_per_epoch=1", "loader.num_workers=0"]
    changes = ["optimizer.lr=0", "optimizer.lr=1", "optimizer.lr=1 optimizer.layer_decay=0.5"]
    runs = [train(f"run{number}", *options, *change.split()) for number, change in enumerate(changes)]
    start, plain, decayed = (torch.load(run / "checkpoints/last.pt", weights_only=True)["model"] for run in runs)
    for key, share in {"head.1.weight": 1, "backbone.6.weight": 0.5, "backbone.1.bias": 0.125}.items():
        assert torch.allclose(decayed[key] - start[key], share * (plain[key] - start[key]), atol=1e-6)
