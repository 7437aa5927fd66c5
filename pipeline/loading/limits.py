"""Checks that there is enough memory and enough open files for loading, before the first batch is read."""

import resource
from collections.abc import Sequence

import psutil

from pipeline.common import machine
from pipeline.errors import UserError


def require_open_files(workers: int) -> None:
    """Raises if the limit on open files is too low. A DataLoader that runs out of them can hang silently."""
    needed = psutil.Process().num_fds() + 32 + 4 * workers
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= limit < needed:
        raise UserError(f"Loading needs {needed} open files, and the limit is {limit}. Raise it: ulimit -n 4096.")


def batch_memory(sizes: Sequence[int], copies: int, decoded: int = 0) -> str:
    """Returns a sentence on the memory that `copies` batches of each size take. Raises if they cannot fit."""
    needed = sum(sizes) * copies
    limit = machine.memory_limit()
    text = f"A batch takes {size_text(max(sizes))}, and all that are held at once take up to {size_text(needed)}"
    if decoded > needed:
        text += f", beside {size_text(decoded)} of frames at full size"
    if needed + decoded > limit:
        raise UserError(
            f"{text}, but there is {size_text(limit)} of memory. Lower batch_size, loader.num_workers or "
            "loader.prefetch_factor, or make the clips smaller (with clip=whole, set clip.max_frames)."
        )
    return f"{text}."


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"
