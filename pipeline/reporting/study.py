"""Sums up a sweep's jobs by setting, and compares each setting with the first."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.reporting.jobs import FINISHED, SweepJob
from pipeline.reporting.statistics import Difference, paired_difference


@dataclass(eq=False)
class Setting:
    name: str
    jobs: list[SweepJob]
    difference: Difference | None = None
    verdict: str = "unclear"
    reason: str = ""  # why it is unclear

    @property
    def runs(self) -> dict[tuple[Any, ...], SweepJob]:
        """The jobs that have a score, by their validation items and repeat."""
        return {(job.validated_on, job.repeat): job for job in self.jobs if job.score is not None}

    @property
    def scores(self) -> list[float]:
        return [job.score for job in self.runs.values() if job.score is not None]

    @property
    def criterion(self) -> dict[str, Any]:
        return next((job.record["criterion"] for job in self.jobs if job.record), {})

    @property
    def has_broken_job(self) -> bool:
        return any(job.failure or (job.status == FINISHED and job.score is None) for job in self.jobs)

    def row(self) -> dict[str, Any]:
        """Returns the setting's row of study.csv."""
        scores, difference = self.scores, self.difference
        margin = difference.margin if difference else None
        return {
            "setting": self.name,
            "runs": len(scores),
            "metric": self.criterion.get("metric"),
            "mean": float(np.mean(scores)) if scores else None,
            "sd": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
            "difference": difference.mean if difference else None,
            "low": difference.mean - margin if difference and margin else None,
            "high": difference.mean + margin if difference and margin else None,
            "verdict": self.verdict,
        }


def settings_of(jobs: list[SweepJob]) -> list[Setting]:
    by_name = defaultdict(list)
    for job in jobs:
        by_name[job.setting].append(job)
    return [Setting(name, own_jobs) for name, own_jobs in by_name.items()]


def compare(settings: list[Setting]) -> None:
    """Gives each setting its difference from the first, and its verdict."""
    reference, *others = settings
    reference.verdict = "reference"
    for setting in others:
        pairs = [(job, reference.runs[key]) for key, job in setting.runs.items() if key in reference.runs]
        if not pairs or not _have_one_metric(setting, reference):
            setting.reason = _why_unpaired(setting, reference)
            continue
        setting.difference = difference = _difference(pairs, len(others))
        if setting.has_broken_job or reference.has_broken_job:  # leaving those out would flatter their setting
            setting.reason = "one of its jobs, or of the first setting's, has failed or has no score"
        elif difference.is_clear:
            setting.verdict = "better" if (difference.mean < 0) == setting.criterion["is_error"] else "worse"
        elif all(job.score == other.score for job, other in pairs):
            setting.reason = "its scores are exactly those of the first setting"
        else:
            setting.reason = _what_would_tell(difference)


def _have_one_metric(setting: Setting, other: Setting) -> bool:
    """A loss is only the same metric if the task's keys are the same, since those may change what it measures."""
    configs = [job.config for own in (setting, other) for job in own.runs.values()]
    tasks = {str({key: value for key, value in config.items() if key.startswith("task.")}) for config in configs}
    return setting.criterion == other.criterion and (other.criterion["metric"] != "val_loss" or len(tasks) == 1)


def _difference(pairs: list[tuple[SweepJob, SweepJob]], comparisons: int) -> Difference:
    # A repeat that changes nothing, such as a split's seed on data with splits of its own, is no further evidence.
    distinct = {
        (job.validated_on, job.summary["val_loss"], other.summary["val_loss"], job.score, other.score): (job, other)
        for job, other in pairs
    }
    by_split = defaultdict(list)
    for job, other in distinct.values():
        by_split[job.validated_on].append((job.score or 0) - (other.score or 0))
    records = [job.record for pair in pairs for job in pair]
    validated, trained = (np.mean([record[name] for record in records]) for name in ("val_items", "train_items"))
    is_share = not records[0]["criterion"]["is_error"] and all(0 <= (job.score or 0) <= 1 for job, _ in pairs)
    step = 1 / validated if is_share else 0
    return paired_difference([*by_split.values()], val_to_train=validated / trained, comparisons=comparisons, step=step)


def _why_unpaired(setting: Setting, reference: Setting) -> str:
    if not setting.runs or not reference.runs:
        return f"{'the first setting' if setting.runs else 'it'} has no finished run with a score"
    if not _have_one_metric(setting, reference):
        return "it has another metric than the first setting, or another kind of loss"
    if {repeat for _, repeat in setting.runs} & {repeat for _, repeat in reference.runs}:
        return "it was validated on other items than the first setting"
    return "it has no repeat in common with the first setting"


def _what_would_tell(difference: Difference) -> str:
    if difference.margin is None and difference.needed:
        return "one distinct pair of runs cannot tell. Give it 3 repeats or more, as with data.fold=0,1,2,3,4"
    if difference.margin is None:
        return "its repeats are all alike, so they show no spread. Repeat over data.fold"
    if not difference.needed:
        return "even 100 repeats would not show so small a difference"
    repeats = "splits (data.fold and data.split_seed)" if difference.over_splits else "seeds"
    return f"about {difference.needed} {repeats} would show a difference of this size"


def about_method(settings: list[Setting]) -> list[str]:
    """Returns the sentences that say what was compared, and what the intervals allow for."""
    jobs = [job for setting in settings for job in setting.runs.values()]
    if not jobs:
        return []
    criteria = {job.metric: job.record["criterion"]["is_error"] for job in jobs}
    metrics = " and ".join(f"{name} ({'lower' if low else 'higher'} is better)" for name, low in criteria.items())
    said = [f"A run's score is its {metrics} at its last epoch, and not at its best one."]
    if early := sum(job.summary["epochs"] < job.config["epochs"] for job in jobs):
        said.append(f"{early} of the runs ended early.")
    if any(job.config.get("val_steps_per_epoch") for job in jobs):
        said.append("With val_steps_per_epoch, it may cover only a part of the validation split.")
    intervals = [setting.difference for setting in settings if setting.difference and setting.difference.margin]
    if intervals:
        said.append("Differences are from the first setting, and all their intervals hold together at 95%.")
    if not all(difference.over_splits for difference in intervals):
        said.append("They hold for this validation split alone. To allow for the choice of items, sweep data.fold.")
    return said
