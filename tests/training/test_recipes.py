import math
import shlex

import pytest
import torch
from torch.nn.functional import cross_entropy

from pipeline.loading import Batch
from pipeline.training import AdamW, Classification, Regression
from tests.helpers import clipline, lines, losses, refusal, train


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
    rates = [AdamW(lr=1, warmup_epochs=1, decay="cosine").rate(step, 4, 3) for step in range(12)]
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


def test_accumulating_keeps_the_global_batch(small):
    whole, parts = (train(f"run{n}", *small, "model.dropout=0", "optimizer=sgd", f"accumulate={n}") for n in (1, 3))
    assert dict(losses(parts)) == pytest.approx(dict(losses(whole)), rel=1e-5)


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
