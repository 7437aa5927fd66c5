"""Reads a sweep's jobs, and works out which are repeats of one setting."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pipeline.catalog.known import MARKED_FRAME, ORIGIN
from pipeline.reporting.summary import summarize
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.identity import NO_EFFECT_KEYS, flat_settings, is_repeat, is_within
from pipeline.runs.sweep_folder import SweepFolder, Values, typed_values
from pipeline.seeding import derive
from pipeline.storage.folders import short_fingerprint

FINISHED, PRUNED = "finished", "pruned"


@dataclass(eq=False)
class SweepJob:
    name: str  # its folder within the sweep
    typed: Values
    run: Run | None = None  # None if it never got as far as making one
    failure: str | None = None
    values: Values = field(default_factory=dict)  # of the keys in which the sweep's jobs differ
    setting: str = ""  # those values that are not repeats, as overrides
    repeat: tuple[str, ...] = ()  # the values of those that are

    @cached_property
    def record(self) -> dict[str, Any]:
        return self.run.read_record() if self.run else {}

    @cached_property
    def config(self) -> dict[str, Any]:
        return flat_settings(self.run.read_config()) if self.run and self.run.has_begun() else {}

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarize(self.run) if self.run else {}

    @property
    def metric(self) -> str | None:
        return self.record.get("criterion", {}).get("metric")

    @cached_property
    def status(self) -> str:
        if self.failure:
            return f"failed: {self.failure}"
        if not self.run:
            return "not started"
        if not self.run.summary.exists():
            return f"unfinished at step {self.summary['steps']}"
        return PRUNED if self.run.pruned.exists() else FINISHED

    @property
    def score(self) -> float | None:
        """The metric at the last validation, if the job has finished and has a number for it."""
        score = self.summary.get(self.metric or "") if self.status == FINISHED else None
        return score if score is not None and math.isfinite(score) else None

    @cached_property
    def validated_on(self) -> int:
        """A digest of the validation items, which is the same for a prepared copy and for extracted features."""
        items = (item for item in read_lines(self.run.items) if item["split"] == "val") if self.run else ()
        places = [
            f"{short_fingerprint(item.get(ORIGIN) or item['fingerprint'])} {item['first']} {item.get(MARKED_FRAME)}"
            for item in items
        ]
        return derive(*sorted(places))


def read_jobs(sweep: SweepFolder) -> list[SweepJob]:
    """Returns every job, whether it finished or not. Those of the last command come first, in its order."""
    plan = sweep.read_plan()
    jobs = [
        SweepJob(
            str(run.folder.relative_to(sweep.folder)), typed_values(run.read_record()["starts"][-1]["overrides"]), run
        )
        for run in Run.all_under(sweep.folder)
    ]
    for failure in sweep.read_failures():
        if any(job.run and job.run.summary.exists() and _has(job, failure["values"]) for job in jobs):
            continue  # another command has finished it since
        job = next((job for job in jobs if job.name == failure["job"] and _has(job, failure["values"])), None)
        if job is None:
            jobs.append(job := SweepJob(failure["job"], failure["values"]))
        job.failure = failure["cause"]
    planned: list[Values] = plan.get("jobs", [])
    jobs += [SweepJob("-", values) for values in planned if not any(_has(job, values) for job in jobs)]
    # Of two jobs with the same swept values, the one that the last command started comes first.
    jobs.sort(key=lambda job: bool(job.run) and job.record["starts"][-1]["time"] < plan.get("time", ""))
    jobs.sort(key=lambda job: next((at for at, values in enumerate(planned) if _has(job, values)), len(planned)))
    _tell_apart(jobs, plan.get("swept"))
    return jobs


def _has(job: SweepJob, values: Values) -> bool:
    return values.items() <= job.typed.items()


def _tell_apart(jobs: list[SweepJob], swept: list[str] | None) -> None:
    """Gives each job its values, setting and repeat.

    The keys are the swept ones, and any other that was typed differently. Jobs that are then alike may still differ,
    because a YAML file was changed between them. Those keys are added too, so that unlike runs are never averaged.
    """
    runs = [job for job in jobs if job.config]
    runs.sort(key=lambda job: job.record["starts"][-1]["time"])
    over = runs[-1].config.get("study.over", []) if runs else []
    typed = dict.fromkeys(key for job in runs for key in job.typed)
    differing = [key for key in typed if len({_value(job, key) for job in runs}) > 1 and key != "resume"]
    derived = [key for job in runs for key, text in job.typed.items() if "${" in text]
    keys = [*(swept or ()), *(key for key in differing if swept is None or not is_within(key, NO_EFFECT_KEYS))]
    keys = [key for key in dict.fromkeys(keys) if key not in derived or key in (swept or ())]
    _label(jobs, runs, keys, over)

    alike = defaultdict(list)
    for job in runs:
        alike[job.setting].append(job)
    passed_over = [*NO_EFFECT_KEYS, *derived, *(key for key in keys if is_repeat(key, over))]
    for same in alike.values():
        keys += [
            key
            for key in dict.fromkeys(key for job in same for key in job.config)
            if len({_value(job, key) for job in same}) > 1 and not is_within(key, passed_over)
        ]
    _label(jobs, runs, list(dict.fromkeys(keys)), over)


def _value(job: SweepJob, key: str) -> str:
    """Returns a key's value in the job's config. A group has no such value, so that is its typed choice."""
    return str(job.config[key]) if key in job.config else job.typed.get(key, "default")


def _label(jobs: list[SweepJob], runs: list[SweepJob], keys: list[str], over: Sequence[str]) -> None:
    # One value has one text, whether it was typed as 1e-3, as 0.001 or not at all.
    texts = {(key, _value(job, key)): job.typed[key] for job in runs for key in keys if key in job.typed}
    for job in [*runs, *(job for job in jobs if not job.config)]:
        if job.config:
            job.values = {key: texts.get((key, _value(job, key)), _value(job, key)) for key in keys}
        else:
            job.values = {key: job.typed.get(key, runs[-1].values[key] if runs else "") for key in keys}
        parts = [f"{key}={text}" for key, text in job.values.items() if not is_repeat(key, over)]
        parts += [f"({change})" for change in job.summary.get("changed_settings", ())]
        job.setting = " ".join(parts) or "as given"
        job.repeat = tuple(f"{key}={text}" for key, text in job.values.items() if is_repeat(key, over))
