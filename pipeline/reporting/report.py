"""`report.html`: one self-contained page, made from the files of a run or a sweep."""

import base64
import re
from collections import defaultdict
from functools import reduce
from itertools import islice
from operator import and_
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import yaml

from pipeline.common.access import ANYONE
from pipeline.common.files import write_bytes
from pipeline.errors import UserError
from pipeline.reporting import charts
from pipeline.reporting.coverage import read_coverage
from pipeline.reporting.scores import baseline_name
from pipeline.reporting.sections import task_sections
from pipeline.reporting.summary import about_best, summarize, validation_scores
from pipeline.reporting.sweep import SweepResults
from pipeline.runs.folder import Run, read_lines

OWN_PAGE = re.compile(rb"<!doctype html>.{0,200}<title>Clipline: ", re.DOTALL)
Series = dict[str, list[tuple[int, float]]]


def write_report(folder: Path, sweep: SweepResults | None = None) -> Path:
    """Writes the page, and a sweep's tables. Pass `sweep` if its results have been read already."""
    if not Run.all_under(folder):
        raise UserError(f"{folder} is neither a run nor a sweep: there is no run.json in it.")
    run = Run(folder)
    if run.report.exists() and not OWN_PAGE.match(run.report.read_bytes()):
        raise UserError(f"{run.report} is not a report of Clipline's, so no report is written. Move it away first.")
    with matplotlib.rc_context(charts.STYLE):
        values = _run(run) if run.exists() else _sweep(sweep or SweepResults(folder))
        page = render("run.html" if run.exists() else "sweep.html", name=folder.resolve().name, **values)
    with_pictures = filter(Path.exists, [run.contact_sheet, run.examples, run.predictions])
    write_bytes(run.report, page, reduce(and_, (path.stat().st_mode for path in with_pictures), ANYONE))
    return run.report


def render(template: str, **values: Any) -> bytes:
    """Fills a page's template with these values. Users' text is escaped."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pipeline.reporting"), autoescape=True)
    pages.filters["data_url"] = charts.data_url
    return pages.get_template(template).render(**values).encode(errors="replace")


def _run(run: Run) -> dict[str, Any]:
    summary = summarize(run)
    series = _series(run)
    timelines, steps_read = read_coverage(run.folder)
    config = run.config.read_text("utf-8")
    record = run.read_record()
    seconds = [
        ("starting the workers", summary["first_batch_seconds"]),
        ("waiting for data", summary["data_wait_seconds"] - summary["first_batch_seconds"]),
        ("learning and logging", summary["train_seconds"] - summary["data_wait_seconds"]),
        ("validating", summary["val_seconds"]),
    ]
    # A validation metric is drawn with its training counterpart, which is called NAME or clip_NAME.
    curves: dict[str, tuple[str, ...]] = {
        name: (name, f"clip_{name}", f"val_{name}") for name in ("loss", *record["headline"])
    }
    curves["clips a second"] = ("clips/s",)
    chosen = {title: {name: series[name] for name in names if name in series} for title, names in curves.items()}
    sheet = run.contact_sheet
    return {
        "summary": summary,
        "overrides": record["starts"][-1]["overrides"],
        "scores": validation_scores(summary),
        "notes": [*about_best(summary), *summary["changed_settings"], *record.get("notes", [])],
        "config": config,
        "curves": [
            charts.curves(title, lines, summary.get(baseline_name(f"val_{title}")))
            for title, lines in chosen.items()
            if lines
        ],
        "mapping": timelines and charts.mapping(timelines),
        "timelines": len(timelines),
        "steps_read": steps_read,
        "sheet": sheet.exists() and base64.b64encode(sheet.read_bytes()).decode(),
        "sections": task_sections(run, record["sections"]),
        "time": charts.bars("seconds", seconds),
        "options": _speed_advice(summary, yaml.safe_load(config), record.get("advice", [])),
        "excluded": list(islice(read_lines(run.excluded), 20)),
    }


def _sweep(sweep: SweepResults) -> dict[str, Any]:
    sweep.write_tables()
    drawn = [setting for setting in sweep.settings if setting.runs][:10]  # more lines than colours would say nothing
    series = {setting.name: [_series(job.run) for job in setting.runs.values() if job.run] for setting in drawn}
    metric = drawn[0].criterion["metric"] if drawn else None
    curves = [
        charts.bands(name, {setting: [run[name] for run in runs if name in run] for setting, runs in series.items()})
        for name in dict.fromkeys([metric, "val_loss", "loss"] if metric else [])
    ]
    scores = {setting.name: {key: job.score or 0 for key, job in setting.runs.items()} for setting in drawn}
    speeds = [(f"{job.name} {job.setting}", job.summary["steady_clips_per_second"]) for job in sweep.jobs if job.run]
    jobs = sweep.job_rows()
    return {
        "sweep": sweep,
        "pairs": metric and charts.paired_runs(metric, scores),
        "curves": curves,
        "speed": sweep.shows_speed and charts.bars("steady clips a second", speeds),
        "jobs": jobs,
        "columns": list(dict.fromkeys(name for row in jobs for name in row)),
        "linked": {job.name for job in sweep.jobs if job.run and job.run.report.exists()},
    }


def _series(run: Run) -> Series:
    series: Series = defaultdict(list)
    clips, seconds = 0, 0.0
    for line in read_lines(run.metrics):
        step = line["step"] + 1 if line["split"] == "train" else line["steps"]
        for name, value in line.items():
            if isinstance(value, float):
                series[name].append((step, value))
        if line["split"] == "train":
            clips += line["clips"]
            seconds += line["seconds"]
            if seconds > 0.25:  # a single step is too noisy, because a prefetched batch takes no time at all
                series["clips/s"].append((step, clips / seconds))
                clips, seconds = 0, 0.0
    return series


def _speed_advice(summary: dict[str, Any], config: dict[str, Any], advice: list[str]) -> list[str]:
    """Says what to try, best first, if the loop spent over a tenth of its time waiting."""
    waiting = summary["data_wait_seconds"] - summary["first_batch_seconds"]
    if waiting <= 0.1 * summary["train_seconds"]:
        return []
    stalling = (summary["epoch_stall_seconds"] or 0) * (summary["epochs"] - 1) > waiting / 4
    options = [*advice, "Give the job more cores, and leave loader.num_workers at auto."]
    if stalling and "max_table_mb" in config["loader"]:
        options.insert(0, "loader=sampler_driven reads ahead across epochs.")
    return options
