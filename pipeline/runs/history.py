"""Checks that a run's logs are complete up to its position, before a resume or a replay relies on them."""

from collections.abc import Mapping

from pipeline.errors import UserError
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.mapping_log import first_gap
from pipeline.sampling.schedule import Schedule

METRICS_KEYS = {
    "train": {"step", "epoch", "clips", "seconds", "data_wait", "memory_mb", "digest", "counts"},
    "val": {"steps", "epoch", "seconds", "counts"},
}


def recorded_position(run: Run) -> tuple[int, int]:
    """Returns how many steps and validations `metrics.jsonl` holds without a gap. Raises at a damaged line."""
    steps = validations = 0
    for number, line in enumerate(read_lines(run.metrics), 1):
        needed = METRICS_KEYS.get(str(line.get("split"))) if isinstance(line, dict) else None
        if not needed or not needed <= line.keys():
            raise UserError(f"{run.metrics}, line {number}: this is not a step's line, so the file is damaged.")
        if line["split"] == "train" and line["step"] == steps:
            steps += 1
        elif line["split"] == "val" and line["epoch"] == validations:
            validations += 1
    return steps, validations


def require_history(run: Run, schedules: Mapping[str, Schedule], step: int, epoch: int) -> None:
    """Raises unless the logs hold everything up to a checkpoint at this position."""
    steps, validations = recorded_position(run)
    gap = None
    for split, schedule in schedules.items():
        schedule.order.keep_in(run.weights)  # the weights may decide how many clips a step has
        logged = step if split == "train" else epoch * schedule.steps_per_epoch
        if (first := first_gap(run.folder, split, logged, schedule.batch_length)) is not None:
            gap = f"{run.mappings / split} lacks step {first}, or a part of it"
    if steps < step:
        gap = f"{run.metrics} lacks step {steps}"
    elif "val" in schedules and validations < epoch:
        gap = f"{run.metrics} lacks the validation of epoch {validations}"
    if gap:
        raise UserError(f"{gap}. Put the file back, or add allow_log_gaps=true to go on with an incomplete record.")


def refuse_losing_history(run: Run, step: int, epoch: int) -> None:
    """Raises if checkpoints are missing, so that a resume would delete more of the logs than a kill explains."""
    if run.checkpoint("last").exists():
        return
    later = [line["epoch"] for line in read_lines(run.metrics) if line["split"] == "train" and line["step"] >= step]
    if later and (run.summary.exists() or later[-1] > epoch):
        fix = f"go on from step {step:,} in a new folder, with resume={run}" if step else "choose another folder"
        raise UserError(
            f"{run} has the logs of {step + len(later):,} steps, but no checkpoint of the last. Resuming there would "
            f"delete them. Put checkpoints/last.pt back, or {fix}."
        )
