import math
import shlex

import pytest
import torch
from torch.nn.functional import cross_entropy

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.loading.batch import Batch
from pipeline.models.small import Tiny
from pipeline.tasks.classification import Classification
from pipeline.tasks.regression import Regression
from pipeline.training.learner import Learner
from pipeline.training.optimizers.stock import SGD, AdamW
from pipeline.training.runner import Runner
from pipeline.training.world import World
from tests.helpers import clipline, lines, losses, refusal, spec_of, summary, train


class Spy(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.outputs = outputs

    def forward(self, inputs):
        self.inputs = inputs
        return self.outputs


@pytest.mark.parametrize("kind", ["mixup_alpha", "cutmix_alpha"])
def test_labels_are_mixed_as_much_as_the_pixels(kind):
    torch.manual_seed(1)
    labels, network = torch.tensor([0, 1]), Spy(torch.randn(2, 2))
    batch = Batch((labels * 255).byte().view(2, 1, 1, 1, 1).expand(2, 4, 3, 20, 20), labels, None, None)
    loss = Classification(label_smoothing=0.1, **{kind: 5}).step(network, batch)["loss"]
    share = network.inputs.flatten(1).mean(1) / 255
    assert 0 < share[0] < 1
    truth = cross_entropy(network.outputs, torch.stack([1 - share, share], 1), reduction="none", label_smoothing=0.1)
    assert torch.allclose(loss, truth, atol=1e-5)
    Classification(**{kind: 5}).step(network.eval(), batch)
    assert network.inputs is batch.inputs


def test_a_missing_target_adds_no_loss_and_no_gradient():
    outputs = torch.tensor([[1.0], [1.0]], requires_grad=True)
    loss = Regression().step(Spy(outputs), Batch(None, None, torch.tensor([[0, 4.0], [0, torch.nan]]), None))["loss"]
    loss.sum().backward()
    assert (loss.tolist(), outputs.grad.tolist()) == ([9, 0], [[-6], [0]])


def test_the_rate_warms_up_and_then_follows_a_cosine():
    rates = [AdamW(lr=1, warmup_epochs=1, decay="cosine").learning_rate(step, 4, 3) for step in range(12)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, *(math.cos(math.pi * i / 16) ** 2 for i in range(8))])


def test_clipping_bounds_the_update(small):
    options = [
        "optimizer=sgd",
        "optimizer.weight_decay=0",
        "optimizer.max_grad_norm=0.001",
        "epochs=1",
        "steps_per_epoch=1",
    ]
    still, moved = (
        torch.load(train(f"run{lr}", *small, *options, f"optimizer.lr={lr}") / "checkpoints/last.pt") for lr in (0, 1)
    )
    update = torch.cat([(moved["model"][key] - value).ravel() for key, value in still["model"].items()])
    assert update.norm() == pytest.approx(0.001, rel=0.01)


@pytest.mark.slow
def test_accumulating_keeps_the_global_batch(small):
    options = [*small, "model.dropout=0", "optimizer=sgd", "steps_per_epoch=5", "epochs=1"]  # the fourth is short
    whole, parts = (train(f"run{n}", *options, f"accumulate={n}") for n in (1, 3))
    assert dict(losses(parts)) == pytest.approx(dict(losses(whole)), rel=5e-5)  # rounding may tip a ReLU


@pytest.mark.slow
def test_compiling_changes_neither_the_losses_nor_the_checkpoints_keys(small, plain_run, monkeypatch):
    compiled, compile = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda module: compiled.append(1) or compile(module, backend="eager"))
    run = train("run", *small, "model.compile=true")
    assert compiled
    assert losses(run) == losses(plain_run)
    clipline("evaluate", run, "--views", 1)


def test_a_non_finite_loss_stops_the_run_with_a_replay_command_that_works(small, tmp_path):
    message = refusal("train", *small, "optimizer=sgd", "optimizer.lr=1e30", "hydra.run.dir=my run")
    assert f"at step {len(lines(tmp_path / 'my run/metrics.jsonl'))}." in message
    clipline(*shlex.split(message.splitlines()[-1])[1:])
    assert (tmp_path / "batch.pt").exists()


@pytest.mark.parametrize("parts", [2, 3])
@pytest.mark.slow
def test_scores_go_to_their_own_items_in_any_number_of_parts(parts, tmp_path):
    run = train("run", "experiment=descriptors", "epochs=1", f"accumulate={parts}")
    assert summary(run)["val_top1"] == 1
    for count in (1, parts):
        clipline("evaluate", run, f"accumulate={count}", "--output", count)
    for one, other in zip(lines("1/predictions.jsonl"), lines(f"{parts}/predictions.jsonl"), strict=True):
        assert other == one | {"scores": pytest.approx(one["scores"], abs=1e-5)}


@pytest.mark.parametrize(("parts", "sizes"), [(2, [8, 8]), (3, [4, 8, 4]), (4, [4] * 4), (8, [2] * 8), (99, [1] * 16)])
@pytest.mark.slow
def test_parts_keep_clips_together_and_have_their_own_receipts(small, parts, sizes):
    config = pipeline.compose(*small, "batch_size=16", "sampler.clips_per_video=4", "sampler.clips_together=4")
    with pipeline.open_batches(config) as batches:
        batch = next(batches)
    pieces = batch.split(parts)
    assert [len(piece) for piece in pieces] == sizes
    assert [clip for piece in pieces for clip in piece.receipt.clips] == batch.receipt.clips
    assert torch.equal(torch.cat([piece.inputs for piece in pieces]), batch.inputs)


def test_a_group_keeps_its_own_rate_through_the_schedule():
    class TwoRates(SGD):
        def groups(self, network):
            return [
                {"params": network.backbone.parameters(), "lr": self.lr / 10},
                {"params": network.head.parameters()},
            ]

    runner = Runner(Tiny().build_network(spec_of((2, 3, 8, 8), 2)), Classification(), torch.device("cpu"))
    learner = Learner(runner, TwoRates(lr=0.5), World())
    learner.learn(Batch(torch.zeros(1, 2, 3, 8, 8), torch.tensor([0]), None, None), global_clips=1, lr=0.2, seed=0)
    assert [group["lr"] for group in learner.optimizers["main"].param_groups] == pytest.approx([0.02, 0.2])


def test_the_rate_falls_to_its_floor():
    recipe = AdamW(lr=0.1, min_lr=0.02, decay="cosine", warmup_epochs=1)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
    truth = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20, eta_min=0.02)
    for step in range(5, 25):
        assert recipe.learning_rate(step, 5, 5) == pytest.approx(truth.get_last_lr()[0])
        optimizer.step()
        truth.step()


def test_keyword_arguments_reach_the_models_library(tmp_path):
    from tests import pretrained

    def backbone(*overrides):
        return Job.of(resolved(pipeline.compose(*overrides))).model.build_network(spec_of((2, 3, 32, 32), 2)).backbone

    timm = ["model=timm", "model.name=test_vit", "model.pretrained=false"]
    assert backbone(*timm, "model.init_kwargs={drop_path_rate: 0.25}").blocks[-1].drop_path1.drop_prob == 0.25
    dino = pretrained.save(pretrained.dinov2, tmp_path / "model")[0]
    assert backbone(*dino, "model.init_kwargs={drop_path_rate: 0.25}").config.drop_path_rate == 0.25
    for overrides, message in [
        ([*timm, "model.init_kwargs={drop_paths: 1}"], "does not take these"),
        ([*timm, "model.init_kwargs={checkpoint_path: a/b.pt}"], "init_kwargs"),
        ([*dino, "model.init_kwargs={drop_path: 1}"], "nearest are: drop_path_rate"),
        (["model.init_kwargs={width: 1}"], "only its own keys"),
    ]:
        with pytest.raises(pipeline.UserError, match=message):
            backbone(*overrides)
