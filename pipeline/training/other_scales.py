"""Replaces the means and deviations in a checkpoint that no longer fit the data, as after a typo was corrected."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.common.trees import updated
from pipeline.runs.checkpoints import with_weights

# A module normalises if it has a `mean` and one of these buffers. Each comes with the factor by which it may change,
# which is also the number of deviations that the mean may move. Inputs are measured on a sample, and so get more room.
LIMITS = {"deviation": 3, "std": 30, "scale": 30}


def with_scales(
    checkpoint: Mapping[str, Any], networks: Mapping[str, nn.Module], validated: str
) -> tuple[dict[str, Any], bool]:
    """Takes networks that were fitted to the present data. Also returns whether anything was replaced."""
    stored = checkpoint["networks"]
    fresh = {name: _misfits(networks[name], stored[name]) if name in networks else {} for name in stored}

    def rescaled(state: dict[str, Any], name: str) -> dict[str, Any]:
        return updated(state, {key: value for key, value in fresh.get(name, {}).items() if key in state})

    return with_weights(checkpoint, rescaled, validated), any(fresh.values())


def _misfits(network: nn.Module, stored: Mapping[str, Any]) -> dict[str, Tensor]:
    """Returns the stored buffers of the normalising modules, with new values for each feature that is far off."""
    buffers: dict[str, Tensor] = {}
    for path, module in network.named_modules():
        prefix = f"{path}." if path else ""
        fresh = {key: value for key, value in module.named_buffers(path, recurse=False) if key in stored}
        mean = f"{prefix}mean"
        for name, limit in LIMITS.items():
            deviation = prefix + name
            if mean in fresh and deviation in fresh:
                is_off = _is_off(stored[mean], stored[deviation], fresh[mean], fresh[deviation], limit)
                alike = [key for key in fresh if key == mean or fresh[key].shape == is_off.shape]
                buffers |= {key: torch.where(is_off, fresh[key], stored[key]) for key in alike if is_off.any()}
    return buffers


def _is_off(mean: Tensor, deviation: Tensor, new_mean: Tensor, new_deviation: Tensor, limit: float) -> Tensor:
    """Says for each feature whether its stored scale is far from one that has just been measured."""
    was_measured = new_mean.any() or (new_deviation != 1).any()
    features = mean.shape[mean.ndim - deviation.ndim :]
    if not was_measured or mean.shape != new_mean.shape or not features == deviation.shape == new_deviation.shape:
        return torch.tensor(False)
    moved = (mean - new_mean).abs().reshape(-1, *features).amax(0)
    return ~(
        (deviation < limit * new_deviation) & (new_deviation < limit * deviation) & (moved < limit * new_deviation)
    )
