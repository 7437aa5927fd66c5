"""What the training loop gets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from pipeline.plans import Receipt

Arrays = dict[str, np.ndarray]  # what a builder makes: every field, by its name
PLURALS = {"input": "inputs", "target": "targets"}  # a reader may name the parts of its rows either way


@dataclass(eq=False)
class Batch:
    """One rank's share of a step. It can be empty, when a short last batch has fewer clips than there are ranks.

    `batch[name]` is a field: a tensor with a row for each clip, or a list of texts.
    """

    inputs: torch.Tensor  # uint8 `[B, T, 3, H, W]` for video, and `[B, T, ...]` for arrays
    labels: torch.Tensor  # `[B]` class numbers, -1 where there is none, unless a field of this name takes their place
    targets: torch.Tensor | None  # the numbers to learn, from a table's column or an array's variable
    receipt: Receipt  # what was really read
    others: dict[str, Any] = field(default_factory=dict)  # the fields with any other name

    @classmethod
    def of(cls, data: Arrays | np.ndarray, receipt: Receipt) -> "Batch":
        """Makes a batch from a builder's arrays. A single array is taken as the inputs."""
        arrays = data if isinstance(data, dict) else {"inputs": data}
        fields: dict[str, Any] = {} if "labels" in arrays else {"labels": torch.from_numpy(receipt.labels.copy())}
        for name, array in arrays.items():
            if array.dtype.names:  # rows with named parts, each of which becomes a field
                fields |= {PLURALS.get(part, part): torch.from_numpy(array[part].copy()) for part in array.dtype.names}
            else:
                fields[name] = array.tolist() if array.dtype == object else torch.from_numpy(array)
        return cls.from_fields(fields, receipt)

    @classmethod
    def from_fields(cls, fields: dict[str, Any], receipt: Receipt) -> "Batch":
        others = {name: value for name, value in fields.items() if name not in ("inputs", "labels", "targets")}
        return cls(fields["inputs"], fields["labels"], fields.get("targets"), receipt, others)

    @property
    def fields(self) -> dict[str, Any]:
        """Every field, by its name."""
        targets = {} if self.targets is None else {"targets": self.targets}
        return {"inputs": self.inputs, "labels": self.labels, **targets, **self.others}

    def __getitem__(self, name: str) -> Any:
        if name not in self.fields:
            raise KeyError(f"The batch has no field {name!r}, only {', '.join(self.fields)}.")
        return self.fields[name]

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device | str) -> "Batch":
        """Returns a batch whose tensors are on this device."""
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._map_tensors(torch.Tensor.pin_memory)

    def split(self, parts: int) -> list["Batch"]:
        """Splits the batch into up to `parts` batches of about equal size. None is empty, and each has a receipt."""
        parts = min(parts, len(self))
        if parts < 2:
            return [self] * parts
        return [self.rows(begin, end) for begin, end in pairwise(self._cuts(parts))]

    def rows(self, begin: int, end: int) -> "Batch":
        fields = {name: value[begin:end] for name, value in self.fields.items()}
        return self.from_fields(fields, self.receipt and self.receipt.part(begin, end))

    def _cuts(self, parts: int) -> list[int]:
        """Returns the rows at which to split.

        A cut may move by less than half a part to keep an item's clips together: 4 items of 4 clips in 3 parts give 4,
        8, 4.
        """
        size = len(self) / parts
        item_starts = (np.flatnonzero(np.diff(self.receipt.items)) + 1).tolist() if self.receipt else []
        cuts = [0]
        for even in size * np.arange(1, parts):
            nearest = min(item_starts, key=lambda start: abs(start - even), default=0)
            cuts.append(int(nearest if abs(nearest - even) < size / 2 else even + 0.5))
        return sorted({*cuts, len(self)})

    def first_clip(self) -> "Batch":
        """Returns a copy of the first clip on the CPU, which can be sent without the rest of the batch."""
        return self.rows(0, 1)._map_tensors(lambda tensor: tensor.to("cpu", copy=True))

    def blank(self) -> "Batch":
        """Returns a batch with the same fields that holds one clip of zeros."""
        fields = {
            name: [""] if isinstance(value, list) else value.new_zeros(1, *value.shape[1:])
            for name, value in self.fields.items()
        }
        receipt = self.receipt and self.receipt.map(lambda array: np.zeros((1, *array.shape[1:]), array.dtype))
        return self.from_fields(fields, receipt)

    def _map_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        fields = {name: value if isinstance(value, list) else change(value) for name, value in self.fields.items()}
        return self.from_fields(fields, self.receipt)
