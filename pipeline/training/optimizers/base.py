"""What `optimizer=` selects. The learning rate is a pure function of the step, so it has no state to save."""

import math
import re
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat

from pipeline.settings import Settings

# A layer is a numbered part of the backbone, such as "encoder.layer.5", or "layers.2.blocks.0" if it has stages.
LAYER = re.compile(r"backbone(\.\w+)*?\.\d+(\.(blocks\.|layers?\.)?\d+)?\.")


class Optimizer(Settings):
    """What `optimizer=` describes: a kind of optimizer, and its learning rate at each step."""

    # A curriculum's batch of k times the size gets k to this power times the rate.
    batch_exponent: ClassVar[float] = 0.5

    # The peak learning rate. With `adamw` the default is 0.003, but 0.0001 for fine-tuning pretrained weights, and
    # 0.0003 for a regression on video.
    lr: NonNegativeFloat = 1e-3
    weight_decay: NonNegativeFloat = 0  # pulls the weights towards 0, apart from biases and norms
    warmup_epochs: NonNegativeFloat = 0  # the learning rate rises linearly to `lr` over this many epochs
    # With `cosine`, the learning rate falls to `min_lr` after the warm-up. The curve always ends at the present
    # `epochs`, so changing `epochs` on a resume changes the learning rate from there on.
    decay: Literal["constant", "cosine"] = "constant"
    min_lr: NonNegativeFloat = 0  # the learning rate at which `cosine` ends, if it is below `lr`
    max_grad_norm: PositiveFloat | None = None  # a gradient with a larger norm is scaled down to this norm
    # Each layer's learning rate as a fraction of the next layer's. With 0.75, the head learns at `lr`, the backbone's
    # last layer at 0.75 of that, the one before at 0.56, and so on. The warm-up and the decay scale them all. A layer
    # is a numbered part of the backbone, such as `encoder.layer.5` or `layer2.0`. The embeddings before the first such
    # part get the lowest learning rate.
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        raise NotImplementedError

    def over(self, *networks: torch.nn.Module) -> torch.optim.Optimizer:
        """Returns an optimizer of this kind for the parameters of these networks that learn."""
        groups = [group for network in networks for group in self.groups(network)]
        taken: set[torch.Tensor] = set()
        for group in groups:  # networks may share parameters
            group["params"] = [parameter for parameter in group["params"] if parameter not in taken]
            taken.update(group["params"])
        return self.build(groups)

    def groups(self, network: torch.nn.Module) -> list[dict[str, Any]]:
        """Returns the parameter groups: first the weights, and then the biases and norms.

        A checkpoint identifies each parameter by its position in that order.
        """
        trained = [(name, parameter) for name, parameter in network.named_parameters() if parameter.requires_grad]
        weights = [(name, parameter) for name, parameter in trained if parameter.ndim > 1]
        others = [(name, parameter) for name, parameter in trained if parameter.ndim <= 1]
        depths = depths_below_the_head(network)
        groups = []
        for members, weight_decay in [(weights, self.weight_decay), (others, 0)]:
            if self.layer_decay == 1:
                groups.append({"params": [parameter for _, parameter in members], "weight_decay": weight_decay})
                continue
            for depth, layer in groupby(members, lambda member: depths[member[0]]):
                options = {"weight_decay": weight_decay, "lr": self.lr * self.layer_decay**depth}
                groups.append({"params": [parameter for _, parameter in layer], **options})
        return groups

    def learning_rate(self, step: int, steps_per_epoch: int, epochs: int) -> float:
        warmup = round(self.warmup_epochs * steps_per_epoch)
        if step < warmup:
            return self.lr * (step + 1) / warmup
        progress = (step - warmup) / (epochs * steps_per_epoch - warmup)
        floor = min(self.min_lr, self.lr)
        return floor + (self.lr - floor) * (1 + math.cos(math.pi * progress)) / 2 if self.decay == "cosine" else self.lr


def depths_below_the_head(network: torch.nn.Module) -> dict[str, int]:
    """Returns each parameter's depth: 0 in the head, 1 in the backbone's last layer, and so on.

    Whatever precedes the first layer is deepest. A part that has no number, or no weight matrix (such as a norm),
    belongs to the layer before it.
    """
    layers: dict[str, int] = {}
    heights = {}
    for name, _ in network.named_parameters():
        if name.startswith("backbone."):
            layer = LAYER.match(name)
            if layer and layer[0] not in layers and _has_weights(network, layer[0]):
                layers[layer[0]] = len(layers) + 1
            heights[name] = len(layers)
    top = len(layers) + 1
    return {name: top - heights.get(name, top) for name, _ in network.named_parameters()}


def _has_weights(network: torch.nn.Module, prefix: str) -> bool:
    return any(parameter.ndim > 1 for parameter in network.get_submodule(prefix.rstrip(".")).parameters())
