"""Rewrites a checkpoint for another list of classes, by matching their names."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.common.trees import updated
from pipeline.errors import UserError
from pipeline.runs.checkpoints import with_weights
from pipeline.runs.shards import whole
from pipeline.training.learner import parameters_of


def with_classes(
    checkpoint: Mapping[str, Any],
    classes: list[str],
    networks: Mapping[str, nn.Module],
    wider: Mapping[str, nn.Module],
    optimizers: Mapping[str, torch.optim.Optimizer],
    validated: str,
) -> dict[str, Any]:
    """Returns the checkpoint with a row for each of `classes`, in every tensor that has one for each class.

    `networks` are new ones for these classes, and give a new class its weights. `wider` ones were built for one class
    more, so their shapes show which axes count the classes.
    """
    old_numbers = {name: number for number, name in enumerate(checkpoint["classes"])}
    sources = torch.tensor([old_numbers.get(name, -1) for name in classes])
    axes = {name: _class_axes(network, wider[name], len(classes)) for name, network in networks.items()}

    def matched(stored: Any, class_axes: list[int], new: Tensor | None = None) -> Tensor:
        """A new class gets its row of `new`, or else the mean row, which suits an optimizer's moments."""
        stored = whole(stored)
        rows, is_new = stored, torch.tensor(False)
        for axis in class_axes:
            rows = rows.index_select(axis, sources.clamp(min=0))
            is_new = is_new | (sources < 0).view(-1, *[1] * (stored.ndim - axis - 1))
        return torch.where(is_new, stored.mean(class_axes, keepdim=True) if new is None else new, rows)

    def matched_state(state: dict[str, Any], name: str) -> dict[str, Any]:
        if name not in networks:  # restoring refuses such a checkpoint, with a message
            return state
        new = networks[name].state_dict()
        return updated(
            state, {key: matched(state[key], own, new[key]) for key, own in axes[name].items() if key in state}
        )

    axes_of = {
        id(weight): axes[name].get(key)
        for name, network in networks.items()
        for key, weight in network.named_parameters()
    }
    states = {name: dict(state) for name, state in checkpoint["optimizers"].items()}
    for name in states.keys() & optimizers.keys():
        for number, weight in enumerate(parameters_of(optimizers[name])):
            if (own := axes_of.get(id(weight))) and number in states[name]:
                states[name][number] = {
                    key: matched(moment, own) if len(getattr(moment, "shape", ())) == weight.ndim else moment
                    for key, moment in states[name][number].items()
                }
    return with_weights(checkpoint, matched_state, validated) | {"optimizers": states}


def _class_axes(network: nn.Module, wider: nn.Module, classes: int) -> dict[str, list[int]]:
    """Returns the axes that count the classes, for each tensor that has any."""
    narrow, wide = ({key: value.shape for key, value in each.state_dict().items()} for each in (network, wider))
    axes = {}
    for key in narrow.keys() | wide.keys():
        own = [axis for axis, (size, other) in enumerate(zip(narrow.get(key, ()), wide.get(key, ()))) if size != other]
        if (
            key not in narrow
            or key not in wide
            or any((narrow[key][axis], wide[key][axis]) != (classes, classes + 1) for axis in own)
        ):
            raise UserError(
                f'continue_from cannot tell which part of "{key}" belongs to which class. '
                "To keep only the backbone, write model.weights=RUN in its place."
            )
        if own:
            axes[key] = own
    return axes
