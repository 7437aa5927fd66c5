"""Saves and loads `last.pt`, the `previous.pt` before it, and `best.pt`. A checkpoint is never half-written."""

import io
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from pipeline.common.files import atomic, require_format
from pipeline.errors import BadFile, UserError
from pipeline.runs.folder import Run

log = logging.getLogger(__name__)
FORMAT = 1


def save_checkpoint(run: Run, name: str, state: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch would turn a full disk into a RuntimeError about zip positions
    torch.save({"format": FORMAT, **state}, content)
    path = run.checkpoint(name)
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())
        if name == "last" and path.exists():
            path.replace(run.checkpoint("previous"))


def _is_intact(path: Path) -> bool:
    """Tests the checkpoint's checksums, which torch.load does not look at."""
    with open(path, "rb") as file:
        try:
            return zipfile.ZipFile(file).testzip() is None
        except MemoryError:
            raise
        except Exception:  # damaged headers raise many kinds
            return False


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Loads a checkpoint onto the CPU. It checks the file's checksums, and runs no code from the file."""
    if not _is_intact(path):
        raise BadFile(path, "not a readable checkpoint")
    try:
        state = dict(torch.load(path, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, RuntimeError, TypeError, ValueError) as error:
        raise BadFile(path, f"not a readable checkpoint ({str(error).partition(chr(10))[0][:120]})") from None
    require_format(state.get("format"), FORMAT, path)
    return state


def latest_checkpoint(run: Run, *, tidy: bool = False) -> Path | None:
    """Finds the newest checkpoint that is readable, or None if the run has not written any yet.

    `tidy` renames damaged checkpoints. Otherwise the next save would keep one of them as previous.pt.
    """
    paths = [path for path in map(run.checkpoint, ("last", "previous", "best")) if path.exists()]
    for path in paths:
        if _is_intact(path):
            return path
        if tidy:
            log.warning(f"{path}: not a readable checkpoint. Falling back to the one before.")
            path.replace(path.with_suffix(".damaged"))
    if paths:
        raise UserError(f"No checkpoint in {run.checkpoints} is readable. Put one back, or start in another folder.")
    return None


def checkpoint_step(path: Path) -> int | None:
    """Returns the step at which a checkpoint was saved, without reading its tensors, or None if it cannot be read."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)["step"]
    except (OSError, pickle.UnpicklingError, RuntimeError, KeyError, ValueError):
        return None
