"""`model.weights=RUN`: loads the backbone of an earlier run, with the normalisation that it was trained with."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from pipeline.catalog.known import Footage
from pipeline.errors import UserError
from pipeline.runs.folder import Run
from pipeline.runs.known import trained_in_checkpoint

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


def take_backbone(
    network: nn.Module, checkpoint: Mapping[str, Any], path: Path, parts: Collection[str] = BACKBONE
) -> None:
    """Loads these `parts` of the network from a checkpoint. The head and a task's additions stay as they are."""
    current = _only(parts, network.state_dict())
    stored = _only(parts, checkpoint.get("model", {}))
    for key in [*current, *stored]:
        there, here = (list(state[key].shape) if key in state else "absent" for state in (stored, current))
        if there != here:
            raise UserError(
                f'{path} is of another model: "{key}" is {there} there, and {here} here. '
                "Choose the same model as that run, with the same keys."
            )
    network.load_state_dict(stored, strict=False)


def _only(parts: Collection[str], state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key.partition(".")[0] in parts}
