"""Saves and loads `last.pt`, the `previous.pt` before it, and `best.pt`. A checkpoint is never half-written."""

import io
import logging
import pickle
import shutil
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from pipeline.common.files import atomic, require_format
from pipeline.common.trees import mapped
from pipeline.errors import BadFile, UserError
from pipeline.runs import shards
from pipeline.runs.folder import Run
from pipeline.runs.migrations import present_checkpoint

log = logging.getLogger(__name__)
FORMAT = 1
NEWEST_FIRST = ("last", "previous", "best")


def storable(state: Any, owner: str) -> Any:
    """Returns a user's state with Python's numbers for NumPy's. Raises at what would make a checkpoint unreadable."""
    state = mapped(lambda value: value.item() if isinstance(value, np.generic) else value, state)
    content = io.BytesIO()
    try:
        torch.save(mapped(lambda value: None if isinstance(value, torch.Tensor) else value, state), content)
        torch.load(io.BytesIO(content.getvalue()), weights_only=True)
    except (pickle.PickleError, TypeError, AttributeError):
        raise UserError(
            f"The state of {owner} has something that a checkpoint cannot hold, such as a NumPy array, or a NumPy "
            "number as a key. Use tensors, Python's numbers and texts, and lists and dicts of those."
        ) from None
    return state


def with_weights(
    checkpoint: Mapping[str, Any], change: Callable[[dict[str, Any], str], dict[str, Any]], validated: str
) -> dict[str, Any]:
    """Returns the checkpoint after `change` has rewritten each state dict, given the name of its network.

    A callback's "weights" are those of the validated network, as the moving average's are.
    """
    networks = {name: change(state, name) for name, state in checkpoint["networks"].items()}
    callbacks = dict(checkpoint.get("callbacks", {}))
    for name, state in callbacks.items():
        if isinstance(state.get("weights"), dict):
            callbacks[name] = state | {"weights": change(state["weights"], validated)}
    return {**checkpoint, "networks": networks, "callbacks": callbacks}


def save_checkpoint(run: Run, name: str, state: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch would turn a full disk into a RuntimeError about zip positions
    torch.save({"format": FORMAT, **state}, content)
    path = run.checkpoint(name)
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())
        if name == "last" and path.exists():
            path.replace(run.checkpoint("previous"))
    _remove_unused_shards(run)


def _remove_unused_shards(run: Run) -> None:
    """Removes the folders of shards that no checkpoint beside them needs, such as those of a save that was killed."""
    if folders := list((run.checkpoints / shards.FOLDER).glob("step-*")):
        contents = {path: peek(path) for path in run.checkpoints.iterdir() if path.is_file()}
        if any(path.suffix == ".pt" and not state for path, state in contents.items()):
            return  # there is no telling what that one needs
        used = {state.get(shards.FOLDER) for state in contents.values()}
        for folder in folders:
            if folder.name not in used:
                shutil.rmtree(folder, ignore_errors=True)


def _has_right_sums(file: IO[bytes]) -> bool:
    try:
        return zipfile.ZipFile(file).testzip() is None
    except MemoryError:
        raise
    except Exception:  # damaged headers raise many kinds
        return False


def _is_intact(path: Path) -> bool:
    """Tests the checksums of the checkpoint and of any shards, which torch.load does not look at."""
    with open(path, "rb") as file:
        if not _has_right_sums(file):
            return False
    _, tensors = shards.with_sharded(peek(path), path)
    try:
        return all(_has_right_sums(piece) for tensor in tensors for piece in tensor.contents())
    except FileNotFoundError:
        return False


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Loads a checkpoint onto the CPU. It checks the file's checksums, and runs no code from the file.

    If the run was sharded, only the tensors under "model" are read.
    """
    if not _is_intact(path):
        folder = peek(path).get(shards.FOLDER)
        needs = f". It needs the whole folder {shards.FOLDER}/{folder} beside it" if folder else ""
        raise BadFile(path, f"not a readable checkpoint{needs}")
    state = read_checkpoint(path)
    return state | {"model": shards.whole(state["model"])} if "model" in state else state


def read_checkpoint(path: Path, *, lazily: bool = False) -> dict[str, Any]:
    """Loads a checkpoint that is known to be intact. It reads no sharded tensor yet, and if `lazily` no tensor."""
    try:
        state = dict(torch.load(path, map_location="cpu", weights_only=True, mmap=lazily))
    except (pickle.UnpicklingError, RuntimeError, TypeError, ValueError) as error:
        raise BadFile(path, f"not a readable checkpoint ({str(error).partition(chr(10))[0][:120]})") from None
    require_format(state.get("format"), FORMAT, path)
    return present_checkpoint(shards.with_sharded(state, path)[0])


def latest_checkpoint(run: Run) -> Path | None:
    """Finds the newest checkpoint that is intact, or None if the run has not written any yet."""
    paths = [path for path in map(run.checkpoint, NEWEST_FIRST) if path.exists()]
    latest = next(filter(_is_intact, paths), None)
    if paths and not latest:
        raise UserError(f"No checkpoint in {run.checkpoints} is readable. Put one back, or start in another folder.")
    return latest


def set_aside_newer(run: Run, intact: str) -> None:
    """Renames the damaged checkpoints before this one. Otherwise the next save would keep one as previous.pt."""
    names = NEWEST_FIRST[: NEWEST_FIRST.index(intact)]
    for path in filter(Path.exists, map(run.checkpoint, names)):
        log.warning(f"{path}: not a readable checkpoint. Falling back to the one before.")
        path.replace(path.with_suffix(".damaged"))


def peek(path: Path) -> dict[str, Any]:
    """Returns what a checkpoint's file holds without reading its tensors, or nothing if it cannot be read."""
    with suppress(OSError, pickle.UnpicklingError, RuntimeError, TypeError, ValueError):
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    return {}
