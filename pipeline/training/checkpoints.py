"""`checkpoints/last.pt`, the `previous.pt` before it, and `best.pt`. Each is whole, or absent."""

import io
import logging
import zipfile
from pathlib import Path
from typing import Any

import torch

from pipeline.errors import BadFile, UserError
from pipeline.files import atomic, require_format

log = logging.getLogger(__name__)
FORMAT = 1


def save_checkpoint(run: Path, name: str, state: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch would turn a full disk into a RuntimeError about zip positions
    torch.save({"format": FORMAT, **state}, content)
    path = run / "checkpoints" / f"{name}.pt"
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())
        if name == "last" and path.exists():
            path.replace(path.with_stem("previous"))


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums
                raise zipfile.BadZipFile
        state = dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        raise BadFile(path, f"not a readable checkpoint ({type(error).__name__})") from None
    require_format(state.get("format"), FORMAT, path)
    return state


def latest_checkpoint(run: Path) -> Path | None:
    """The newest one that is readable. None if the run has not written any yet."""
    paths = [path for name in ("last", "previous", "best") if (path := run / "checkpoints" / f"{name}.pt").exists()]
    for position, path in enumerate(paths):
        try:
            load_checkpoint(path)
        except BadFile as error:
            log.warning(f"{error}. Falling back to the one before.")
            continue
        for damaged in paths[:position]:  # or the next save would keep it as previous.pt
            damaged.replace(damaged.with_suffix(".damaged"))
        return path
    if paths:
        raise UserError(f"No checkpoint in {paths[0].parent} is readable. Delete them to start again from step 0.")
    return None
