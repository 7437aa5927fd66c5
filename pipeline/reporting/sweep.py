"""The jobs of a sweep, side by side."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from pipeline.reporting.scores import baseline_name
from pipeline.reporting.summary import headline, summarize
from pipeline.runs.folder import Run


def sweep_rows(sweep: Path, jobs: list[Run], summaries: list[dict[str, Any]]) -> list[dict[str, str]]:
    overrides = [job.read_record()["starts"][-1]["overrides"] for job in jobs]
    names = [str(job.folder.relative_to(sweep)) for job in jobs]
    digests = {name: summary["data_digest"] for name, summary in zip(names, summaries)}
    metrics, rows = [], []
    for key in sweep_metrics(jobs):
        has_baseline = any(baseline_name(key) in summary for summary in summaries)
        metrics += [key, baseline_name(key)] if has_baseline else [key]
    for job, name, own, summary in zip(jobs, names, overrides, summaries):
        stall = summary["epoch_stall_seconds"]
        rows.append(
            {
                "job": name,
                "overrides": " ".join(each for each in own if not all(each in other for other in overrides)),
                "clips/s": f"{summary['clips_per_second']:,.1f}",
                "data wait": f"{summary['data_wait_fraction']:.1%}",
                "epoch stall": "-" if stall is None else f"{stall * 1000:,.1f} ms",
                "peak memory": f"{summary['peak_memory_mb']:,} MB",
                **{key: "-" if summary.get(key) is None else f"{summary[key]:.4g}" for key in metrics},
                "batches": _alike(name, digests) if job.summary.exists() else f"unfinished at step {summary['steps']}",
            }
        )
    return rows


def sweep_metrics(jobs: list[Run]) -> list[str]:
    return list(dict.fromkeys(key for job in jobs for key in headline(job.read_record())))


def _alike(name: str, digests: dict[str, str]) -> str:
    equals = [other for other, digest in digests.items() if digest == digests[name] and other != name]
    if len(equals) == len(digests) - 1:
        return "all equal"
    return f"as {', '.join(equals)}" if equals else "its own"


def sweep_table(sweep: Path, jobs: list[Run]) -> str:
    rows = sweep_rows(sweep, jobs, [summarize(job) for job in jobs])
    alignment = ["left", "left", *["right"] * (len(rows[0]) - 3), "left"]
    return tabulate(rows, "keys", disable_numparse=True, colalign=alignment)
