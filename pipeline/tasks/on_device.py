"""Helpers for a task's `step` that do not make a GPU wait."""

from collections.abc import Sequence

import torch
from torch import Tensor


def numbers_like(values: Sequence[float], like: Tensor) -> Tensor:
    """Returns a few numbers with the type and device of `like`. `new_tensor` would wait for a GPU to copy them."""
    return torch.stack([like.new_full((), value) for value in values])
