"""`.npy`, `.npz` and `.pt` files that give one array each. Loading one never runs code from it."""

import io
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from pipeline.common.transient import raise_if_transient, transient_errors
from pipeline.errors import BadFile, UserError
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import suffix_of
from pipeline.video.kinds import SUFFIXES as VIDEO_SUFFIXES


class DescriptorReader(Reader):
    suffixes = (".npy", ".npz", ".pt", ".pth")
    reads_stores = True

    sequence: bool | None = None  # whether the array has a time axis. None means yes if it has several axes.
    time_axis: int = 0
    variable: str | None = None  # which array of an .npz to read. None takes its only one.
    fps: PositiveFloat | None = None  # rows a second, for times in a table

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Omits unused keys from the repr, because indexes and caches are looked up by it and must stay valid."""
        return ((key, value) for key, value in super().__repr_args__() if key == "sequence" or value not in (0, None))

    def find(self, root: AnyPath) -> list[str]:
        """Lists the descriptor files.

        If there are other formats too, it skips an .npz that is in the root or shares its name with another file,
        because that one holds statistics or is a copy.
        """
        paths = super().find(root)
        stems = {path.rpartition(".")[0] for path in paths if suffix_of(path) != ".npz"}

        def is_aside(path: str) -> bool:
            return suffix_of(path) == ".npz" and ("/" not in path or path.rpartition(".")[0] in stems)

        return [path for path in paths if not is_aside(path)] if stems else paths

    def index(self, path: AnyPath) -> FileIndex:
        array = self._rows(path, values=False)
        return FileIndex(len(array), {"dtype": array.dtype.name, "shape": array.shape[1:]}, self.fps or 0.0)

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((index.details["dtype"], tuple(index.details["shape"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        with transient_errors(path):
            return Frames(np.asarray(self._rows(path, values=True)[frames], index.details["dtype"], order="C"), frames)

    def _rows(self, path: AnyPath, *, values: bool) -> np.ndarray:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            raise BadFile(path, "a video, where features are needed. Make them with `clipline extract`")
        try:
            if path.suffix.lower() == ".npz":
                array = _load_npz(path, self.variable)
            elif path.suffix.lower() == ".npy" and isinstance(path, Path):
                array = np.lib.format.open_memmap(path, mode="r")
            elif path.suffix.lower() == ".npy":
                array = np.lib.format.read_array(io.BytesIO(path.read_bytes()), allow_pickle=False)
            else:
                array = _load_tensor(path, values=values)
        except UserError:  # which includes trouble with a store
            raise
        except pickle.UnpicklingError:
            raise BadFile(path, "not a plain tensor. Save it with torch.save(tensor, path)") from None
        except Exception as error:  # both libraries raise many kinds on a damaged file
            raise_if_transient(path, error)
            raise BadFile(path, f"not one readable array ({str(error).partition('. ')[0][:120]})") from None
        if array.dtype.kind not in "biuf" or array.itemsize > 8 or array.size == 0:
            raise BadFile(path, f"holds {array.dtype} of shape {array.shape}, and not an array of real numbers")
        sequence = array.ndim > 1 if self.sequence is None else self.sequence and array.ndim > 0
        if sequence and not -array.ndim <= self.time_axis < array.ndim:
            raise BadFile(path, f"has the shape {array.shape}, and so no data.time_axis={self.time_axis}")
        return np.moveaxis(array, self.time_axis, 0) if sequence else array[None]


def _load_npz(path: AnyPath, name: str | None) -> np.ndarray:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        if name not in arrays.files and (name or len(arrays.files) != 1):
            raise BadFile(path, f"holds the arrays {', '.join(arrays.files)}. Name one of them with data.variable")
        return np.asarray(arrays[name or arrays.files[0]])


def _load_tensor(path: AnyPath, *, values: bool) -> np.ndarray:
    import torch  # importing it takes seconds, and `.npy` files do not need it

    source = path if isinstance(path, Path) else io.BytesIO(path.read_bytes())
    tensor = torch.load(source, weights_only=True, map_location="cpu" if values else "meta")
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise BadFile(path, f"holds a {type(tensor).__name__}, and not one dense tensor")
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype  # NumPy has no bfloat16
    if values:
        return tensor.detach().to(dtype).numpy()
    return np.broadcast_to(torch.zeros((), dtype=dtype).numpy(), tensor.shape)
