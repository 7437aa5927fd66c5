"""The jobs of a sweep, side by side."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from pipeline.reporting.summary import summarize
from pipeline.run import Run


def sweep_rows(sweep: Path, jobs: list[Run], summaries: list[dict[str, Any]]) -> list[dict[str, str]]:
    overrides = [job.read_record()["starts"][-1]["overrides"] for job in jobs]
    names, digests = [str(job.folder.relative_to(sweep)) for job in jobs], [each["data_digest"] for each in summaries]
    rows = []
    for job, name, own, summary in zip(jobs, names, overrides, summaries):
        equals = [other for other, digest in zip(names, digests) if digest == summary["data_digest"] and other != name]
        stall, top1, loss = summary["epoch_stall_seconds"], summary["val_top1"], summary["val_loss"]
        batches = "all equal" if len(equals) == len(jobs) - 1 else f"as {', '.join(equals)}" if equals else "its own"
        rows.append(
            {
                "job": name,
                "overrides": " ".join(each for each in own if not all(each in other for other in overrides)),
                "clips/s": f"{summary['clips_per_second']:,.1f}",
                "data wait": f"{summary['data_wait_fraction']:.1%}",
                "epoch stall": "-" if stall is None else f"{stall * 1000:,.1f} ms",
                "peak memory": f"{summary['peak_memory_mb']:,} MB",
                "val_loss": "-" if loss is None else f"{loss:.4g}",
                "val_top1": "-" if top1 is None else f"{top1:.3f}",
                "batches": batches if job.summary.exists() else f"unfinished at step {summary['steps']}",
            }
        )
    return rows


def sweep_table(sweep: Path, jobs: list[Run]) -> str:
    alignment = ["left", "left", *["right"] * 6, "left"]
    rows = sweep_rows(sweep, jobs, [summarize(job) for job in jobs])
    return tabulate(rows, "keys", disable_numparse=True, colalign=alignment)
