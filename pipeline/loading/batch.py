"""What the training loop gets."""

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

    def pin_memory(self) -> "Batch":
        targets = None if self.targets is None else self.targets.pin_memory()
        return Batch(self.inputs.pin_memory(), self.labels.pin_memory(), targets, self.receipt)
