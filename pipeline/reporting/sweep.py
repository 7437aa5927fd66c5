"""The jobs of a sweep, side by side."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from pipeline.reporting.scores import baseline_name
from pipeline.reporting.summary import changed_midway, headline, summarize
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.identity import changed_settings, flat_settings, is_within
from pipeline.seeding import derive
from pipeline.storage.folders import short_fingerprint


def sweep_rows(sweep: Path, jobs: list[Run], summaries: list[dict[str, Any]]) -> list[dict[str, str]]:
    overrides = _differences(jobs)
    names = [str(job.folder.relative_to(sweep)) for job in jobs]
    digests = {name: summary["data_digest"] for name, summary in zip(names, summaries)}
    metrics, rows = [], []
    for key in sweep_metrics(jobs):
        has_baseline = any(baseline_name(key) in summary for summary in summaries)
        metrics += [key, baseline_name(key)] if has_baseline else [key]
    splits = [_validation_digest(job) for job in jobs]
    if len(set(splits)) > 1 and not any(
        override.startswith("data") for job_overrides in overrides for override in job_overrides
    ):
        numbers = list(dict.fromkeys(splits))
        overrides = [
            [*job_overrides, f"(validation items {numbers.index(split) + 1})"]
            for job_overrides, split in zip(overrides, splits)
        ]
    for job, name, job_overrides, summary in zip(jobs, names, overrides, summaries):
        stall = summary["epoch_stall_seconds"]
        rows.append(
            {
                "job": name,
                "overrides": " ".join(
                    [*job_overrides, *(f"({change})" for change in changed_midway(job.read_record()))]
                ),
                "clips/s": f"{summary['clips_per_second']:,.1f}",
                "data wait": f"{summary['data_wait_fraction']:.1%}",
                "epoch stall": "-" if stall is None else f"{stall * 1000:,.1f} ms",
                "peak memory": f"{summary['peak_memory_mb']:,} MB",
                **{key: "-" if summary.get(key) is None else f"{summary[key]:.4g}" for key in metrics},
                "batches": _describe_equal_batches(name, digests)
                if job.summary.exists()
                else f"unfinished at step {summary['steps']}",
            }
        )
    return rows


def _validation_digest(job: Run) -> int:
    """Returns a digest of a job's validation items.

    If files came or went between jobs, their scores are for different items.
    """
    return derive(*(short_fingerprint(item["fingerprint"]) for item in read_lines(job.items) if item["split"] == "val"))


def _differences(jobs: list[Run]) -> list[list[str]]:
    """Returns the overrides that set each job apart. If those are not enough, it adds other keys that differ."""
    typed = [
        [override for override in job.read_record()["starts"][-1]["overrides"] if override != "resume=auto"]
        for job in jobs
    ]
    overrides = [
        [override for override in job_overrides if not all(override in other for other in typed)]
        for job_overrides in typed
    ]
    if len(set(map(tuple, overrides))) == len(jobs) or not all(map(Run.has_begun, jobs)):
        return overrides
    configs = [job.read_config() for job in jobs]
    shown = [
        "resume",
        *(override.lstrip("+").partition("=")[0] for job_overrides in overrides for override in job_overrides),
    ]
    differing = {key for config in configs for key in changed_settings(configs[0], config)}
    for job_overrides, config in zip(overrides, map(flat_settings, configs)):
        job_overrides += [f"{key}={config.get(key)}" for key in sorted(differing) if not is_within(key, shown)]
    return overrides


def sweep_metrics(jobs: list[Run]) -> list[str]:
    return list(dict.fromkeys(key for job in jobs for key in headline(job.read_record())))


def _describe_equal_batches(name: str, digests: dict[str, str]) -> str:
    equals = [other for other, digest in digests.items() if digest == digests[name] and other != name]
    if len(equals) == len(digests) - 1:
        return "all equal"
    return f"as {', '.join(equals)}" if equals else "its own"


def sweep_table(sweep: Path, jobs: list[Run]) -> str:
    rows = sweep_rows(sweep, jobs, [summarize(job) for job in jobs])
    alignment = ["left", "left", *["right"] * (len(rows[0]) - 3), "left"]
    return tabulate(rows, "keys", disable_numparse=True, colalign=alignment)
