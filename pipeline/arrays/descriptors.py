"""`.npy` and `.pt` files that hold one array each. Loading one never runs code from it."""

import pickle
from pathlib import Path

import numpy as np

from pipeline.errors import BadFile
from pipeline.files import passing_trouble, raise_if_passing
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints


class DescriptorReader(Reader):
    suffixes = (".npy", ".pt", ".pth")

    sequence: bool | None = None  # whether the first axis is time; None: yes, if there is more than one axis

    def index(self, path: Path) -> FileIndex:
        array = self._rows(path, values=False)
        return FileIndex(len(array), {"dtype": array.dtype.name, "shape": array.shape[1:]})

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((index.details["dtype"], tuple(index.details["shape"])))

    def read(self, path: Path, index: FileIndex, frames: Ints) -> Frames:
        with passing_trouble(path):
            return Frames(np.asarray(self._rows(path, values=True)[frames], index.details["dtype"]), frames)

    def _rows(self, path: Path, *, values: bool) -> np.ndarray:
        try:
            if path.suffix.lower() == ".npy":
                array: np.ndarray = np.lib.format.open_memmap(path, mode="r")
            else:
                array = _load_tensor(path, values=values)
        except BadFile:
            raise
        except pickle.UnpicklingError:
            raise BadFile(path, "not a plain tensor. Save it with torch.save(tensor, path)") from None
        except Exception as error:  # both libraries raise many kinds on a damaged file
            raise_if_passing(path, error)
            raise BadFile(path, f"not one readable array ({str(error).partition('. ')[0][:120]})") from None
        if array.dtype.kind not in "biuf" or array.itemsize > 8 or array.size == 0:
            raise BadFile(path, f"holds {array.dtype} of shape {array.shape}, and not an array of real numbers")
        sequence = array.ndim > 1 if self.sequence is None else self.sequence and array.ndim > 0
        return array if sequence else array[None]


def _load_tensor(path: Path, *, values: bool) -> np.ndarray:
    import torch  # takes seconds, and `.npy` files do without

    tensor = torch.load(path, weights_only=True, map_location="cpu" if values else "meta")
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise BadFile(path, f"holds a {type(tensor).__name__}, and not one dense tensor")
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype  # NumPy has no bfloat16
    if values:
        return tensor.detach().to(dtype).numpy()
    return np.broadcast_to(torch.zeros((), dtype=dtype).numpy(), tensor.shape)
