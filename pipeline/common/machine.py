"""Finds the cores, memory and disk that this process may really use, which can be far less than the machine has."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from pipeline.common import cluster, processes

CGROUPS = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")
# Any other kind of file system may be on the network, or in memory.
LOCAL_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "overlay", "apfs", "hfs"}


@cache
def _cgroups(controller: str) -> list[Path]:
    """Returns the folders of this process's control group and of its parents, in both versions of the layout."""
    lines = OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    parts = {part for group in groups for part in (group, *group.parents)}
    return [root / part for root in (CGROUPS, CGROUPS / controller) for part in parts if (root / part).is_dir()]


def _numbers(folder: Path, *names: str) -> list[int]:
    """Returns the numbers in those of these files that exist. "max" and -1, which mean no limit, are left out."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]


def cores(sharers: int = 1) -> int:
    """Returns the cores for one of `sharers` ranks or jobs, which divide what no other program is using."""
    own = processes.core_count()
    granted = int(os.environ.get("SLURM_CPUS_PER_TASK", 0))
    # Where Slurm's tasks are the ranks, each has a grant of its own. Otherwise all that run in this task divide one.
    in_task = 1 if cluster.place().launcher == "slurm" and cluster.place().size > 1 else sharers
    shares = [min(own, granted) / in_task if granted else own / sharers]
    for folder in _cgroups("cpu"):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                shares.append(quota / period / sharers)
    if not granted and min(shares) > 2:
        shares.append(max((own - max(_busy_cores() - sharers, 0)) / sharers, 2))
    return max(math.ceil(min(shares)), 1)


def _busy_cores() -> float:
    """Returns how many of this process's cores have been busy for the last minute, and still are."""
    load = os.getloadavg()[0]
    if load < 2:
        return 0
    percents = psutil.cpu_percent(0.05, percpu=True)
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(percents))
    return min(load, sum(percent for core, percent in enumerate(percents) if core in own) / 100)


def memory_limit() -> int:
    """Returns the machine's memory in bytes, or the lower limit that a container or a scheduler sets."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroups("memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes * 2**20)
    return min(limits)


def free_memory() -> int:
    """Returns the bytes that this process could still take. The system's file cache counts as free."""
    free = [psutil.virtual_memory().available, memory_limit()]
    for folder in _cgroups("memory"):
        limit = _numbers(folder, "memory.max", "memory.limit_in_bytes")
        used = _numbers(folder, "memory.current", "memory.usage_in_bytes")
        if limit and used and limit[0] < 2**60 and os.access(folder / "memory.stat", os.R_OK):
            words = (folder / "memory.stat").read_text().split()
            counts = dict(zip(words[::2], map(int, words[1::2])))
            files = sum(counts.get(f"total_{name}", counts.get(name, 0)) for name in ("inactive_file", "active_file"))
            free.append(limit[0] - used[0] + files)
    return max(min(free), 0)


def memory_is_short() -> bool:
    return free_memory() < min(memory_limit() / 10, 2**32)


def is_on_local_disk(folder: Path) -> bool:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    folder = folder.resolve()
    return next((mounts[parent] for parent in (folder, *folder.parents) if parent in mounts), None) in LOCAL_DISKS
