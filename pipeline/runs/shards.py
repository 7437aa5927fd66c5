"""Reads the tensors that `parallel=fsdp` saves in pieces, in a folder under `checkpoints/shards/`.

torch's distributed checkpoint writes the pieces. It describes them in a pickle, which we never open, because a run may
come from anyone. The checkpoint's own file has a plain note in place of each tensor, which says where its pieces are.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from pipeline.common.trees import mapped

FOLDER = "shards"
PIECES = "sharded_pieces"  # a note's key for the first row, rows, file, offset and length of each piece


def is_note(node: Any) -> bool:
    return isinstance(node, dict) and PIECES in node


def folder_of(checkpoint: Path, state: dict[str, Any]) -> Path:
    return checkpoint.parent / FOLDER / Path(state[FOLDER]).name


class Sharded:
    """A stored tensor that has not been read yet. A slice of it reads those rows."""

    def __init__(self, folder: Path, note: dict[str, Any]) -> None:
        self.folder = folder
        self.shape = torch.Size(note["shape"])
        self.dtype = note["dtype"]
        self.pieces = note[PIECES]

    def __getitem__(self, rows: slice) -> torch.Tensor:
        begin, end, _ = rows.indices(self.shape[0])
        parts = [torch.empty(0, *self.shape[1:], dtype=self.dtype)]
        for first, count, *place in sorted(self.pieces):
            if first < end and begin < first + count:
                piece = torch.load(self._read(*place), map_location="cpu", weights_only=True)
                parts.append(piece[max(begin - first, 0) : end - first])
        return torch.cat(parts)

    def contents(self) -> Iterator[io.BytesIO]:
        """Yields each piece as it is stored, which is as `torch.save` writes it."""
        return (self._read(*place) for _, _, *place in self.pieces)

    def _read(self, name: str, offset: int, length: int) -> io.BytesIO:
        with open(self.folder / Path(name).name, "rb") as file:
            file.seek(offset)
            return io.BytesIO(file.read(length))


def with_sharded(state: dict[str, Any], checkpoint: Path) -> tuple[dict[str, Any], list[Sharded]]:
    """Returns the state with a `Sharded` in place of each note, and a list of the different ones."""
    if FOLDER not in state:
        return state, []
    folder = folder_of(checkpoint, state)
    tensors: dict[int, Sharded] = {}
    state = mapped(
        lambda node: tensors.setdefault(id(node), Sharded(folder, node)) if is_note(node) else node, state, is_note
    )
    return state, list(tensors.values())


def whole(tree: Any) -> Any:
    """Reads every sharded tensor of a part of a checkpoint."""
    return mapped(lambda value: value[:] if isinstance(value, Sharded) else value, tree)
