"""What the training loop gets."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.records import Receipt


@dataclass(eq=False)
class Batch:
    """One rank's share of a step. It can be empty, when a short last batch has fewer clips than there are ranks."""

    inputs: torch.Tensor  # video: uint8 [B, T, 3, H, W]; arrays: [B, T, ...]
    labels: torch.Tensor  # [B] class numbers, -1 where there is none
    targets: torch.Tensor | None  # [B, T, ...], if the reader's rows have an "input" and a "target" field
    receipt: Receipt

    @classmethod
    def of(cls, data: np.ndarray, receipt: Receipt) -> "Batch":
        labels = torch.from_numpy(receipt.labels.copy())
        if data.dtype.names:
            return cls(torch.from_numpy(data["input"].copy()), labels, torch.from_numpy(data["target"].copy()), receipt)
        return cls(torch.from_numpy(data), labels, None, receipt)

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device | str) -> "Batch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._map(torch.Tensor.pin_memory)

    def split(self, parts: int) -> list["Batch"]:
        """Up to `parts` batches of about one size, none of them empty. Each keeps the whole batch's receipt."""
        parts = min(parts, len(self))
        return [self._map(operator.itemgetter(slice(i, None, parts))) for i in range(parts)]

    def blank(self) -> "Batch":
        """One clip of zeros."""
        return self._map(lambda tensor: tensor.new_zeros(1, *tensor.shape[1:]))

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        targets = None if self.targets is None else change(self.targets)
        return Batch(change(self.inputs), change(self.labels), targets, self.receipt)
