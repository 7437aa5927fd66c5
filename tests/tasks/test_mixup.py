from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from pipeline import Batch
from pipeline.tasks.classification import Classification


class Recorder(torch.nn.Module):
    def forward(self, inputs):
        self.seen = inputs
        return torch.arange(16.0).repeat(len(inputs), 1)


def step(task, inputs, items):
    torch.manual_seed(1)
    network = Recorder()
    batch = Batch(inputs, torch.tensor(items), None, SimpleNamespace(items=np.array(items)))
    return task.step(network, batch)["loss"], network.seen


@pytest.mark.parametrize("together", [1, 2, 4, 8])
@pytest.mark.parametrize("key", ["mixup_alpha", "cutmix_alpha"])
def test_each_clip_is_mixed_with_another_items_and_its_loss_follows(key, together):
    items = np.arange(16 // together).repeat(together).tolist()
    inputs = torch.tensor(items, dtype=torch.uint8).view(-1, 1, 1, 1, 1).expand(-1, 2, 3, 16, 16)
    loss, mixed = step(Classification(**{key: 2}), inputs, items)
    means = mixed.mean((1, 2, 3, 4))
    assert (means - torch.tensor(items)).abs().min() > 0.01
    # The logit of class c is c, and so are its pixels. So the loss is a constant less the mean pixel.
    assert loss.tolist() == pytest.approx((torch.arange(16.0).logsumexp(0) - means).tolist(), abs=1e-4)


@pytest.mark.parametrize(("key", "kind"), [("mixup_alpha", v2.MixUp), ("cutmix_alpha", v2.CutMix)])
def test_distinct_items_are_mixed_exactly_as_torchvision_mixes_them(key, kind):
    inputs = torch.randint(0, 256, (5, 2, 3, 12, 16), dtype=torch.uint8)
    _, mixed = step(Classification(**{key: 2}), inputs, list(range(5)))
    torch.manual_seed(1)
    truth, _ = v2.RandomChoice([kind(alpha=2.0)])(tv_tensors.Video(inputs.float()), torch.eye(5))
    assert torch.equal(mixed, truth)
