"""The base of a model that is one module of your own, from named fields to the task's outputs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.loading.batch_spec import BatchSpec
from pipeline.models.base import Model, Shape
from pipeline.models.network import Network


class CustomModel(Model):
    """One module of your own, with no pooled feature or linear head. Nothing is normalised: video arrives as uint8."""

    takes_fields = ("inputs",)  # the fields that `forward` gets. Any other name is read as a column of the table.

    def module(self, shapes: Mapping[str, Shape], outputs: int) -> nn.Module:
        """Returns the module, whose `forward` gets each field under its name, and gives `[B, outputs]`.

        `shapes` has one clip's shape for each field.
        """
        raise NotImplementedError

    def input_fields(self, spec: BatchSpec) -> tuple[str, ...]:
        """Returns the fields that `module` is built for. Override it if they depend on the data, as cameras do."""
        return self.taken_fields

    def build_network(self, spec: BatchSpec, *, load_pretrained: bool = True) -> Network:
        shapes = spec.shapes(self.input_fields(spec))
        self._require_numbers(spec)
        module = self.module(shapes, spec.outputs)
        network = CustomNetwork(module, nn.Sequential(), torch.zeros(()), torch.ones(()), spec.outputs)
        network.takes = tuple(dict.fromkeys([*shapes, *self.taken_fields]))
        self.freeze_parts(network.backbone)
        if load_pretrained:
            self.load_earlier_backbone(network)
        return network


class CustomNetwork(Network):
    """Passes the fields to the user's module by name. The head is empty, unless a task adds to it."""

    def forward(self, inputs: Tensor | None = None, lengths: Tensor | None = None, **fields: Any) -> Any:
        given = {"inputs": inputs, "lengths": lengths, **fields}
        outputs = self.backbone(**{name: value for name, value in given.items() if value is not None})
        if not isinstance(outputs, Tensor):  # such as a dict, for a task of your own
            return outputs
        with torch.autocast(outputs.device.type, enabled=False):
            return self.head(outputs.float())
