"""What a sweep shows on the console and in its report, and writes to jobs.csv and study.csv."""

import csv
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from pipeline.common.files import printable
from pipeline.common.outputs import named_output
from pipeline.common.spreadsheets import name_cell
from pipeline.reporting.jobs import FINISHED, PRUNED, read_jobs
from pipeline.reporting.loader_race import about_batches, equal_batches, loader_verdict, speed_rows
from pipeline.reporting.scores import baseline_name
from pipeline.reporting.study import Setting, about_method, compare, settings_of
from pipeline.reporting.summary import validation_figures
from pipeline.runs.identity import is_within
from pipeline.runs.sweep_folder import SweepFolder

WIDTH = 100
SHOWN_TRIALS = 10
SPEEDS = ("clips_per_second", "steady_clips_per_second", "startup_seconds", "data_wait_fraction", "peak_memory_mb")
Rows = list[dict[str, str]]


class SweepResults:
    def __init__(self, folder: Path) -> None:
        self.folder = SweepFolder(folder)
        self.jobs = read_jobs(self.folder)
        self.settings = settings_of(self.jobs)
        self.search: list[str] | None = self.folder.read_plan().get("search")  # what a search says of its winner
        if self.search is not None:  # its settings were chosen by these very scores, so no test would be honest
            self.settings.sort(key=_rank)
            self.settings[0].verdict = "reference"
        else:
            compare(self.settings)
        keys = {key for job in self.jobs for key in job.values if f"{key}={job.values[key]}" not in job.repeat}
        of_loading = {key for key in keys if is_within(key, ["loader", "cache"])}
        finished = [job for job in self.jobs if job.status == FINISHED]
        has_scores = not finished or any(job.summary["val_loss"] is not None for job in finished)
        self.shows_speed = bool(of_loading) or not has_scores
        self.shows_scores = has_scores and not (of_loading and of_loading == keys)
        self.batches = about_batches(self.jobs)
        self.speed_rows = speed_rows(self.jobs)
        # Where jobs train, only those that train alike are raced.
        others = keys - of_loading if has_scores else set()
        alike = [job for job in self.jobs if all(job.values[key] == self.jobs[0].values[key] for key in others)]
        self.speed_verdict = loader_verdict(alike) if self.shows_speed else ""

    def score_rows(self) -> Rows:
        rows = []
        for setting in self.settings[: SHOWN_TRIALS if self.search is not None else None]:
            row = setting.row()
            runs = str(row["runs"]) if row["runs"] == len(setting.jobs) else f"{row['runs']} of {len(setting.jobs)}"
            runs = PRUNED if any(job.status == PRUNED for job in setting.jobs) else runs
            mean = _number(row["mean"])
            if mean and row["metric"] != self.settings[0].criterion.get("metric"):
                mean = f"{row['metric']} {mean}"
            rows.append({"setting": setting.name, "runs": runs, "mean": mean, "sd": _number(row["sd"], ".2g")})
            if self.search is None and len(self.settings) > 1:
                interval = "" if row["low"] is None else f"{row['low']:+.3g} to {row['high']:+.3g}"
                rows[-1] |= {
                    "difference": _number(row["difference"], "+.3g"),
                    "interval": interval,
                    "verdict": row["verdict"],
                }
        return rows

    def score_notes(self) -> list[str]:
        """Returns the paragraphs below the table of scores."""
        method = about_method(self.settings)
        baselines = [job.summary.get(baseline_name(job.metric or "")) for job in self.settings[0].runs.values()]
        if baselines and None not in baselines:
            method.append(f"A trivial answer scores {sum(filter(None, baselines)) / len(baselines):.4g}.")
        unclear = [f"{setting.name} is unclear: {setting.reason}." for setting in self.settings if setting.reason]
        return list(filter(None, [" ".join(method), *unclear, *(self.search or ())]))

    def job_notes(self) -> list[str]:
        """Names every job that is in no mean. A search's pruned jobs are only counted."""
        notes = [
            f"Job {job.name} ({' '.join(map('='.join, job.values.items()))}): "
            + (job.status if job.status != FINISHED else f"finished, with no number for {job.metric}")
            for job in self.jobs
            if job.status not in (FINISHED, PRUNED)
            or (job.status == FINISHED and self.shows_scores and job.score is None)
        ]
        pruned = sum(job.status == PRUNED for job in self.jobs)
        return notes + [f"Jobs that were pruned, and are in no mean: {pruned}."] * bool(pruned)

    def text(self) -> str:
        """Returns all that the console shows, in at most `WIDTH` columns."""
        parts = [_wrapped([self.batches])]
        if self.shows_scores:
            parts += [_table(self.score_rows(), "setting"), _wrapped(self.score_notes())]
        parts.append(_wrapped(self.job_notes()))
        if self.shows_speed and self.speed_rows:
            parts += [_table(self.speed_rows, "overrides"), _wrapped([self.speed_verdict])]
        return "\n\n".join(filter(None, parts))

    def job_rows(self) -> list[dict[str, Any]]:
        """Returns the rows of jobs.csv. Only a finished job has metrics."""
        batches = equal_batches(self.jobs)
        rows = []
        for job in self.jobs:
            row: dict[str, Any] = {"job": job.name, **job.values, "status": job.status, "batches": batches.get(job)}
            if job.status == FINISHED:
                row |= validation_figures(job.summary) | {name: job.summary[name] for name in ("steps", *SPEEDS)}
            rows.append(row)
        return rows

    def write_tables(self) -> None:
        _write_csv(self.folder.jobs_table, self.job_rows())
        _write_csv(self.folder.study_table, [setting.row() for setting in self.settings])


def _rank(setting: Setting) -> tuple[bool, float]:
    """Sorts the best mean first, and a setting last if any of its jobs has no score."""
    mean = setting.row()["mean"] or 0
    return any(job.score is None for job in setting.jobs), mean if setting.criterion.get("is_error") else -mean


def _number(value: float | None, style: str = ".4g") -> str:
    return "" if value is None else format(value, style)


def _wrapped(paragraphs: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in paragraphs if text)


def _table(rows: Rows, wide_column: str) -> str:
    """Lays out the rows, and wraps one column to the room that the others leave."""
    widths = {name: max(len(name) + 2, *(len(row[name]) for row in rows)) for name in rows[0] if name != wide_column}
    room = max(WIDTH - sum(widths.values()) - 2 * len(widths), 12)
    rows = [row | {wide_column: textwrap.fill(row[wide_column], room, break_on_hyphens=False)} for row in rows]
    alignment = ["left" if name in ("job", "batches", wide_column, "verdict") else "right" for name in rows[0]]
    return tabulate(rows, "keys", disable_numparse=True, colalign=alignment)


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        is_text = isinstance(value, str) and not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", value)
        return name_cell(printable(value)) if is_text else value

    with named_output(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        table.writeheader()
        table.writerows({name: cell(value) for name, value in row.items()} for row in rows)
