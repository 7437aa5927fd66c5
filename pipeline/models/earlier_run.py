"""`model.weights=RUN`: the backbone of an earlier run, with the normalisation that it was trained behind."""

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
    """The checkpoint that a run's folder, or a file among its checkpoints, stands for. None for any other path."""
    if weights.is_file():
        run = Run(weights.parent.parent)
        return weights if run.exists() and weights.parent == run.checkpoints else None
    run = Run(weights)
    if not run.exists():
        return None
    if not (found := run.best_checkpoint()):
        raise UserError(f"model.weights: {run} has no checkpoint yet.")
    return found


def footage_behind(weights: Path | None) -> Footage:
    """Returns what the run or the checkpoint that `model.weights` names has learnt from."""
    if not isinstance(weights, Path):
        return Footage()
    checkpoint = checkpoint_of(weights) or weights
    return trained_in_checkpoint(checkpoint) if checkpoint.is_file() else Footage()


def take_backbone(
    network: nn.Module, checkpoint: Mapping[str, Any], path: Path, parts: Collection[str] = BACKBONE
) -> None:
    """Leaves the head, and whatever else a task has added, as it is."""
    own = _only(parts, network.state_dict())
    stored = _only(parts, checkpoint.get("model", {}))
    for key in [*own, *stored]:
        there, here = (list(state[key].shape) if key in state else "absent" for state in (stored, own))
        if there != here:
            raise UserError(
                f'{path} is of another model: "{key}" is {there} there, and {here} here. '
                "Choose the same model as that run, with the same keys."
            )
    network.load_state_dict(stored, strict=False)


def _only(parts: Collection[str], state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key.partition(".")[0] in parts}
