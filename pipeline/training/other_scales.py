"""Replaces the means and deviations in a checkpoint that no longer fit the data, as after a typo was corrected."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

FAR = 3  # deviations that a mean may move, and the factor by which a deviation may change
DEVIATIONS = ("std", "deviation", "scale")  # a module normalises if it has one of these buffers, and a `mean`


def with_scales(
    checkpoint: Mapping[str, Any], networks: Mapping[str, nn.Module], validated: str
) -> tuple[dict[str, Any], bool]:
    """Takes networks that were fitted to the present data. Also returns whether anything was replaced."""
    stored = checkpoint["networks"]
    fresh = {name: _misfits(networks[name], stored[name]) if name in networks else {} for name in stored}
    callbacks = {
        name: state | {"weights": _with(state["weights"], fresh.get(validated, {}))}
        if isinstance(state.get("weights"), dict)
        else state
        for name, state in checkpoint.get("callbacks", {}).items()
    }
    states = {name: _with(stored[name], fresh[name]) for name in stored}
    return {**checkpoint, "networks": states, "callbacks": callbacks}, any(fresh.values())


def _with(state: dict[str, Any], values: dict[str, Tensor]) -> dict[str, Any]:
    changed = copy.copy(state)  # which keeps the attributes of a state dict
    changed.update({key: value for key, value in values.items() if key in state})
    return changed


def _misfits(network: nn.Module, stored: Mapping[str, Any]) -> dict[str, Tensor]:
    """Returns the buffers of each normalising module whose stored ones are far from them."""
    buffers: dict[str, Tensor] = {}
    for path, module in network.named_modules():
        prefix = f"{path}." if path else ""
        own = dict(module.named_buffers(path, recurse=False))
        mean, deviation = f"{prefix}mean", next((prefix + name for name in DEVIATIONS if prefix + name in own), "")
        if all(key in own and key in stored and own[key].shape == stored[key].shape for key in (mean, deviation)):
            unit = _size(own[deviation])
            fits = 1 / FAR < _size(stored[deviation]) / unit < FAR and _size(stored[mean] - own[mean]) < FAR * unit
            buffers |= {} if fits else {key: value.clone() for key, value in own.items()}
    return buffers


def _size(values: Tensor) -> Tensor:
    return values.double().square().mean().sqrt()
