"""Computes `summary.json` from `metrics.jsonl`, so that the summary of a resumed run covers the whole run."""

from collections import Counter
from typing import Any

import xxhash

from pipeline.common.files import write_json
from pipeline.reporting.scores import Score, shown_scores
from pipeline.reporting.steady_speed import StepTimes
from pipeline.runs.checkpoints import peek
from pipeline.runs.code import recorded_code
from pipeline.runs.folder import FORMAT, Run, read_lines
from pipeline.runs.identity import describe_training_changes, has_decay

FACTS = ("classes", "train_items", "val_items", "excluded_items", "short_items", "ranks", "device")
COUNTS = ("padded_clips", "replaced_clips", "dropped_clips", "cache_hits", "cache_misses", "cache_bytes_written")


def headline(record: dict[str, Any]) -> list[str]:
    """Returns the keys of the task's main validation metrics, followed by `val_loss`."""
    return [f"val_{name}" for name in (*record["headline"], "loss")]


def validation_figures(summary: dict[str, Any]) -> dict[str, float]:
    """Returns the task's metrics from the last validation, with its headline metrics first."""
    metrics = {name: value for name, value in summary.items() if name.startswith("val_") and name != "val_seconds"}
    return {name: value for name, value in metrics.items() if isinstance(value, float) and "_clip_" not in name}


def validation_scores(summary: dict[str, Any]) -> list[Score]:
    return shown_scores(validation_figures(summary), len(summary["classes"]))


def summarize(run: Run) -> dict[str, Any]:
    record = run.read_record()
    digest = xxhash.xxh3_64()
    counts = Counter(dict.fromkeys(COUNTS, 0))
    total: Counter[str] = Counter()
    last: dict[str, Any] = {}
    validated: dict[str, Any] = dict.fromkeys(headline(record))
    stalls = []
    times = StepTimes()
    memory = 0
    for line in read_lines(run.metrics):
        counts.update(line["counts"])
        if line["split"] == "val":
            total["val_seconds"] += line["seconds"]
            validated |= {name: value for name, value in line.items() if name.startswith("val_")}
            continue
        if last and line["epoch"] > last["epoch"]:
            stalls.append(line["data_wait"])
        total.update(steps=1, **{name: line[name] for name in ("clips", "seconds", "data_wait")})
        total["startup"] += 0 if last else line["data_wait"]
        times.add(line)
        digest.update(line["digest"].encode())
        last = line
        memory = max(memory, line["memory_mb"])
    return {
        "format": FORMAT,
        "steps": total["steps"],
        "epochs": last.get("epoch", -1) + 1,
        **{name: record[name] for name in FACTS},
        **{name: record.get(name, 0) for name in ("passed_over_files", "overrunning_items")},
        "clips": total["clips"],
        "clips_per_second": total["clips"] / (total["seconds"] or 1),
        "train_seconds": total["seconds"],
        "val_seconds": total["val_seconds"],
        "data_wait_seconds": total["data_wait"],
        "data_wait_fraction": total["data_wait"] / (total["seconds"] or 1),
        "first_batch_seconds": total["startup"],
        "epoch_stall_seconds": sum(stalls) / len(stalls) if stalls else None,
        **times.steady_figures(record.get("steps_per_pass")),
        "peak_memory_mb": memory,
        "best_step": peek(run.checkpoint("best")).get("step"),
        "last_loss": last.get("loss"),
        **validated,
        **counts,
        "changed_settings": changed_midway(record) + _stretched_decay(run, record),
        "data_digest": digest.hexdigest(),
        **{name: record["starts"][-1][name] for name in ("versions", "git_commit")},
        "own_commits": {package: code["git_commit"] for package, code in recorded_code(run).items()},
    }


def changed_midway(record: dict[str, Any]) -> list[str]:
    """Returns a sentence for each resume that changed what is learnt.

    Without it, a reader would credit the run's scores to a single setting.
    """
    changes = ((start.get("step"), describe_training_changes(start.get("changed", {}))) for start in record["starts"])
    return [f"Step {step:,} changed {change}." for step, change in changes if step and change]


def _stretched_decay(run: Run, record: dict[str, Any]) -> list[str]:
    changes = [
        (start["step"], *start["changed"]["epochs"])
        for start in record["starts"]
        if start.get("step") and "epochs" in start["changed"]
    ]
    if not changes or not has_decay(run.read_config()):
        return []
    return [f"Step {step:,} changed epochs from {was} to {now}, and so the rate's decay." for step, was, now in changes]


def write_summary(run: Run) -> dict[str, Any]:
    summary = summarize(run)
    write_json(run.summary, summary)
    return summary


def describe_summary(summary: dict[str, Any]) -> str:
    parts = [f"{summary['steps']:,} steps", f"{summary['clips_per_second']:,.1f} clips/s"]
    parts.append(f"{summary['data_wait_fraction']:.0%} of the time waiting for data")
    parts += map(str, validation_scores(summary))
    counted = [name for name in (*COUNTS, "missing_values") if summary.get(name)]
    parts += [f"{summary[name]:,} {name.replace('_', ' ')}" for name in counted]
    return " ".join([f"Done: {', '.join(parts)}.", *about_best(summary), *summary["changed_settings"]])


def about_best(summary: dict[str, Any]) -> list[str]:
    step = summary["best_step"]
    return [f"The scores are from the last epoch, and best.pt is from step {step:,}."] if step else []
