"""Reads this process's rank and job from the environment variables of torchrun, Slurm or submitit."""

import os
import re
from typing import NamedTuple

from pipeline.seeding import derive

# The variables for the rank, the number of ranks and the rank within the node. The first launcher found counts,
# because torchrun may itself run inside a Slurm task.
LAUNCHERS = {
    "torchrun": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "submitit": ("SUBMITIT_LOCAL_GLOBALID", "SUBMITIT_LOCAL_NTASKS", "SUBMITIT_LOCAL_LOCALID"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
}


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    launcher: str | None = None


def place() -> Place:
    if os.environ.get("WORLD_SIZE") == "1":  # users also set this to make Slurm's tasks run independently
        return Place()
    for launcher, (rank, size, local_rank) in LAUNCHERS.items():
        if rank in os.environ and size in os.environ:
            return Place(int(os.environ[rank]), int(os.environ[size]), int(os.environ.get(local_rank, 0)), launcher)
    return Place()


def ranks_here(world_size: int) -> int:
    """Returns how many ranks run on this machine. If no launcher says, it assumes that all `world_size` do."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["LOCAL_WORLD_SIZE"])
    tasks_by_node: list[int] = []  # "2(x3),1" gives 2, 2, 2, 1
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        tasks_by_node += [int(tasks)] * int(nodes or 1)
    if sum(tasks_by_node) == max(world_size, place().size):  # otherwise Slurm's tasks are not the ranks
        return tasks_by_node[int(os.environ.get("SLURM_NODEID", 0))]
    return world_size


def may_be_alone() -> bool:
    """Returns whether this may be the only task that runs, although Slurm reports several.

    A batch script and `srun --pty bash` both look like task 0 of many.
    """
    started_by_srun = "SLURM_STEP_ID" in os.environ and "SLURM_PTY_PORT" not in os.environ
    return place().launcher == "slurm" and place().rank == 0 and not started_by_srun


def meeting_point() -> tuple[str, int]:
    """Returns the host and port at which tasks reach rank 0: the job's first node, and a port derived from its ID."""
    nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST") or ""
    first_node = re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).split(",")[0]  # gpu[07-09,12],cpu1 gives gpu07
    on_one_node = first_node == nodes or place().launcher != "slurm"
    port = 20_000 + derive(job_id() or "", os.environ.get("SLURM_STEP_ID", "")) % 10_000
    host = os.environ.get("MASTER_ADDR") or ("127.0.0.1" if on_one_node else first_node)
    return host, int(os.environ.get("MASTER_PORT", port))


def gpu_number(local_rank: int, visible: int) -> int:
    """Returns which of the `visible` GPUs this process takes.

    Slurm shows a task either all GPUs of its step or, if it binds them, only its own, which CUDA numbers from 0. Its
    variables do not say which, so the count decides. This also holds for tasks that `WORLD_SIZE=1` keeps apart.
    """
    is_slurms_task = "SLURM_LOCALID" in os.environ and "LOCAL_RANK" not in os.environ and place().launcher != "submitit"
    if not is_slurms_task or not visible:
        return local_rank
    return int(os.environ["SLURM_LOCALID"]) % visible


def job_id() -> str | None:
    """Returns the scheduler's ID for this job, which stays the same after a requeue."""
    return os.environ.get("SUBMITIT_LOCAL_JOB_ID") or os.environ.get("SLURM_JOB_ID")


def is_requeued(earlier_job: str | None = None) -> bool:
    """Returns whether the scheduler has restarted this job. `earlier_job` is the last job that wrote to its folder."""
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        return True
    return "SUBMITIT_EXECUTOR" in os.environ and earlier_job is not None and earlier_job == job_id()
