"""`model.weights=RUN`: loads the backbone of an earlier run, with the normalisation that it was trained with."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from pipeline.catalog.known import Footage
from pipeline.errors import UserError
from pipeline.runs.folder import Run
from pipeline.runs.known import trained_in_checkpoint
from pipeline.runs.shards import whole

BACKBONE = ("backbone", "mean", "std")


def checkpoint_of(weights: Path) -> Path | None:
    """Returns the checkpoint for a run's folder or for a file among its checkpoints, and None for any other path."""
    if weights.is_file():
        run = Run(weights.parent.parent)
        return weights if run.exists() and weights.parent == run.checkpoints else None
    run = Run(weights)
    if not run.exists():
        return None
    if not (checkpoint := run.best_checkpoint()):
        raise UserError(f"model.weights: {run} has no checkpoint yet.")
    return checkpoint


def footage_behind(weights: Path | None) -> Footage:
    """Returns the footage that the run or checkpoint in `model.weights` was trained on."""
    if not isinstance(weights, Path):
        return Footage()
    checkpoint = checkpoint_of(weights) or weights
    return trained_in_checkpoint(checkpoint) if checkpoint.is_file() else Footage()


def named_part(checkpoint: Mapping[str, Any], part: str | None, path: Path) -> dict[str, Any]:
    """Returns the state of a network or a module in a checkpoint, by default that of the validated network.

    A part that has no backbone is taken to be one, and gets the validated network's normalisation.
    """
    validated: dict[str, Any] = checkpoint.get("model", {})
    if not part:
        return validated
    networks = checkpoint.get("networks", {})
    named = validated | {f"{name}.{key}": value for name, state in networks.items() for key, value in state.items()}
    own = whole({key.removeprefix(f"{part}."): value for key, value in named.items() if key.startswith(f"{part}.")})
    if not own:
        modules = dict.fromkeys(key.partition(".")[0] for key in validated if "." in key)
        raise UserError(f'{path} has no part "{part}". It has: {", ".join([*networks, *modules])}.')
    if _only(["backbone"], own):
        return own
    return _only(["mean", "std"], validated) | {f"backbone.{key}": value for key, value in own.items()}


def take_backbone(network: nn.Module, state: Mapping[str, Any], path: Path, parts: Collection[str] = BACKBONE) -> None:
    """Loads these `parts` of the network from a stored one. The head and a task's additions stay as they are."""
    current = _only(parts, network.state_dict())
    stored = _only(parts, state)
    for key in [*current, *stored]:
        there, here = (list(side[key].shape) if key in side else "absent" for side in (stored, current))
        if there != here:
            raise UserError(
                f'{path} is of another model: "{key}" is {there} there, and {here} here. '
                "Choose the same model as that run, with the same keys, and a model.weights_part that holds it."
            )
    network.load_state_dict(stored, strict=False)


def _only(parts: Collection[str], state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key.partition(".")[0] in parts}
