"""Compares the speeds of a sweep's jobs, and says which loader to use."""

from collections import defaultdict

import numpy as np

from pipeline.reporting.jobs import FINISHED, SweepJob

MODEL_IS_THE_LIMIT = 0.05  # the share of the time that a job may wait for data
FEWEST_STEPS = 20  # in fewer, the workers' head start is most of what is measured
SMALLEST_GAIN = 1.1  # a machine's speed drifts by this much from one job to the next


def equal_batches(jobs: list[SweepJob]) -> dict[SweepJob, str]:
    """Says for each finished job which others got the same bytes in every training step."""
    finished = [job for job in jobs if job.status == FINISHED]
    names = defaultdict(list)
    for job in finished:
        names[job.summary["data_digest"]].append(job.name)
    said = {}
    for job in finished:
        others = [name for name in names[job.summary["data_digest"]] if name != job.name]
        shown = ", ".join(others[:3]) + ", ..." * (len(others) > 3)
        said[job] = "all equal" if len(names) == 1 else f"as {shown}" if others else "its own"
    return said


def about_batches(jobs: list[SweepJob]) -> str:
    finished = [job for job in jobs if job.status == FINISHED]
    groups = defaultdict(list)  # only runs of one repeat and one length can have had the same batches
    for job in finished:
        groups[job.repeat, job.summary["steps"]].append(job)
    if len({(job.repeat, job.summary["steps"], job.setting) for job in finished}) == len(groups):
        return ""
    if any(len({job.summary["data_digest"] for job in group}) > 1 for group in groups.values()):
        return "The settings got different batches."
    repeats = len({job.repeat for job in finished})
    who = "Every setting" if len(groups) == repeats else "Runs of the same length"
    return f"{who} got the same batches{' in each repeat' if repeats > 1 else ''}, byte for byte."


def speed_rows(jobs: list[SweepJob]) -> list[dict[str, str]]:
    batches = equal_batches(jobs)
    rows = []
    for job in jobs:
        if job.status == FINISHED:
            summary = job.summary
            blocks, stall = summary["steady_blocks"], summary["epoch_stall_seconds"]
            spread = f" ± {np.std(blocks, ddof=1) / np.mean(blocks):.0%}" if len(blocks) > 1 else ""
            rows.append(
                {
                    "job": job.name,
                    "batches": batches[job],
                    "overrides": " ".join(f"{key}={text}" for key, text in job.values.items()),
                    "start-up": f"{summary['startup_seconds']:,.1f} s",
                    "steady clips/s": f"{summary['steady_clips_per_second']:,.1f}{spread}",
                    "waiting": f"{summary['steady_wait_fraction']:.0%}",
                    "epoch stall": "-" if stall is None else f"{stall * 1000:,.0f} ms",
                }
            )
    return rows


def loader_verdict(jobs: list[SweepJob]) -> str:
    """Returns one sentence: which overrides to use, or why there is nothing to choose."""
    timed = [job for job in jobs if job.status == FINISHED and job.summary["steady_blocks"]]
    paces: dict[str, list[float]] = defaultdict(list)  # the seconds for a clip in each block, by setting
    speeds = defaultdict(list)
    for job in timed:
        speeds[job.setting].append(job.summary["steady_clips_per_second"])
        paces[job.setting] += [1 / speed for speed in job.summary["steady_blocks"]]
    if len(paces) < 2:
        return ""
    if reason := _why_unfair(timed):
        return f"These speeds cannot be compared, because {reason}."
    if (waiting := max(job.summary["steady_wait_fraction"] for job in timed)) < MODEL_IS_THE_LIMIT:
        return f"The model, and not the data, is the limit: no job waited for more than {waiting:.1%} of its time."
    best, *others = sorted(paces, key=lambda setting: -np.mean(speeds[setting]))
    slower = [setting for setting in others if _is_slower(paces[setting], paces[best], len(paces))]
    if not slower:
        return "The jobs cannot be told apart by their speed, so keep the default, or raise epochs for a closer look."
    gain = np.mean(speeds[best]) / np.mean(speeds[slower[-1]])
    ties = [setting for setting in others if setting not in slower]
    if (first := next(iter(paces))) in ties:  # so that chance alone makes nobody change a setting
        return f"Use {first}, which cannot be told from the fastest, while {slower[-1]} takes {gain:.1f} times as long."
    tied = f", though {' and '.join(ties)} cannot be told from it" if ties else ""
    digests = {(job.repeat, job.summary["data_digest"]) for job in timed}
    other_batches = ", but gives other batches" if len(digests) > len({job.repeat for job in timed}) else ""
    return f"Use {best}, which is {gain:.1f} times as fast as {slower[-1]}{other_batches}{tied}."


def _why_unfair(jobs: list[SweepJob]) -> str | None:
    for job in jobs:
        if job.summary["steps"] < FEWEST_STEPS:
            return f"runs of under {FEWEST_STEPS} steps are too short to time. Raise epochs"
        if job.summary["cache_misses"] and job.summary["steps"] < 2 * job.record.get("steps_per_pass", 0):
            return "the runs ended while a cache was filling. Raise epochs, or add cache=none"
    for key, fix in {"cache": "cache=none", "num_workers": "loader.num_workers=2"}.items():
        is_swept = any(name.partition(".")[0] not in ("loader", "seed") or key in name for name in jobs[0].values)
        if not is_swept and len({job.record.get("tuning", {}).get(key) for job in jobs}) > 1:
            return f"auto chose another {key} for some jobs. Give it yourself, as in {fix}"
    return None


def _is_slower(paces: list[float], best: list[float], settings: int) -> bool:
    """Applies Welch's test to the logarithms. Any pair of the settings might have been the one to compare."""
    from scipy.stats import ttest_ind_from_stats

    if min(len(paces), len(best)) < 2 or np.mean(paces) < SMALLEST_GAIN * np.mean(best):
        return False
    one, other = ((np.log(values).mean(), np.log(values).std(ddof=1) + 1e-6, len(values)) for values in (paces, best))
    test = ttest_ind_from_stats(*one, *other, equal_var=False, alternative="greater")
    return bool(test.pvalue < 0.05 / (settings * (settings - 1)))
