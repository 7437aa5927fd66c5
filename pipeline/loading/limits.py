"""Checks that there is enough memory and enough open files for loading, before the first batch is read."""

import resource
from collections.abc import Sequence
from pathlib import Path

import psutil

from pipeline.errors import UserError

CGROUPS = Path("/sys/fs/cgroup")


def require_open_files(workers: int) -> None:
    """Raises if the limit on open files is too low. A DataLoader that runs out of them can hang silently."""
    needed = psutil.Process().num_fds() + 32 + 4 * workers
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= limit < needed:
        raise UserError(f"Loading needs {needed} open files, and the limit is {limit}. Raise it: ulimit -n 4096.")


def batch_memory(sizes: Sequence[int], copies: int, decoded: int = 0) -> str:
    """Returns a sentence on the memory that `copies` batches of each size take. Raises if they cannot fit."""
    needed = sum(sizes) * copies
    limit = memory_limit()
    text = f"A batch takes {_size(max(sizes))}, and all that are held at once take up to {_size(needed)}"
    if decoded > needed:
        text += f", beside {_size(decoded)} of frames at full size"
    if needed + decoded > limit:
        raise UserError(
            f"{text}, but there is {_size(limit)} of memory. Lower batch_size, loader.num_workers or "
            "loader.prefetch_factor, or make the clips smaller (with clip=whole, set clip.max_frames)."
        )
    return f"{text}."


def memory_limit() -> int:
    """Returns the machine's memory in bytes, or the lower limit that a container or a scheduler sets."""
    limits = [psutil.virtual_memory().total]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for part in [group, *group.parents]:
            for file in (CGROUPS / part / "memory.max", CGROUPS / "memory" / part / "memory.limit_in_bytes"):
                if file.exists() and (text := file.read_text().strip()).isdecimal():
                    limits.append(int(text))
    return min(limits)


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"
