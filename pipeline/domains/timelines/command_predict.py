"""`clipline predict RUN FILE... --timeline OUT.csv`."""

import logging
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from typing import Any

from pipeline.app.arguments import user_path
from pipeline.app.commands.predict import predict as predict_whole_files
from pipeline.app.predicting.files import NewFiles
from pipeline.app.trained import for_new_files
from pipeline.common.processes import keep_freed_memory
from pipeline.domains.timelines.predicting import Labeller, OverTime, Recording, alone
from pipeline.domains.timelines.task import Timeline
from pipeline.errors import UserError
from pipeline.runs.folder import read_lines
from pipeline.tasks.base import Task
from pipeline.tasks.multilabel import Multilabel
from pipeline.training.world import World

log = logging.getLogger(__name__)
# The least and the most of each option that takes a number.
RANGES = {"step": (0.001, 86_400), "window": (0.001, 86_400), "smooth": (0, 1000), "threshold": (0, 1)}
OPTIONS = ("scores", "subtitles", *RANGES)


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(function=predict)
    add = parser.add_argument_group("over time").add_argument
    add(
        "--timeline",
        type=user_path,
        metavar="OUT.csv",
        help="write when each class occurs in each file; --views and --crops then have no effect",
    )
    add("--scores", type=user_path, metavar="OUT.csv", help="also write each window's scores, before smoothing")
    add(
        "--subtitles",
        type=user_path,
        metavar="OUT.vtt",
        help="also write .vtt or .srt subtitles, for a player to show; {name} stands for each video's name",
    )
    add("--step", type=float, metavar="SECONDS", help="from one window to the next (default: half a clip)")
    add(
        "--smooth",
        type=int,
        metavar="N",
        help="mix N windows on each side into each one, the nearer ones more. Raise it if the timeline flickers; "
        "0 keeps the shortest events (default: the run's task.smooth, or 1)",
    )
    add("--threshold", type=float, help="multi-label runs: the score from which a class counts (default: the run's)")
    add(
        "--window",
        type=float,
        metavar="SECONDS",
        help="with clip=segments or clip=whole: the time that a clip is spread over "
        "(default: as many frames as the run's median item)",
    )


def predict(timeline: Path | None, **arguments: Any) -> None:
    options = {name: arguments.pop(name) for name in OPTIONS}
    if not timeline:
        if given := [name for name, value in options.items() if value is not None]:
            raise UserError(f"--{given[0]} belongs to a timeline. Add --timeline OUT.csv.")
        predict_whole_files(**arguments)
        return
    if arguments["json"]:
        raise UserError("--timeline writes a table, not JSON. Leave --json out. For all scores, add --scores OUT.csv.")
    for name, (least, most) in RANGES.items():
        if options[name] is not None and not least <= options[name] <= most:
            raise UserError(f"--{name} must be from {least:,g} to {most:,g}.")
    _check_outputs(timeline, options["scores"], options["subtitles"])
    _write_timeline(
        arguments["run"], arguments["files"], arguments["table"], arguments["checkpoint"], timeline, **options
    )


def _check_outputs(timeline: Path, scores: Path | None, subtitles: Path | None) -> None:
    """The suffixes keep a forgotten name from costing the video that follows it on the command line."""
    outputs = {
        "timeline": (timeline, [".csv"]),
        "scores": (scores, [".csv"]),
        "subtitles": (subtitles, [".vtt", ".srt"]),
    }
    for name, (path, suffixes) in outputs.items():
        if path and (path.suffix.lower() not in suffixes or path.is_dir()):
            raise UserError(f"--{name} takes a {' or '.join(suffixes)} file to write, which {path} is not.")
    if scores and scores.resolve() == timeline.resolve():
        raise UserError("--scores and --timeline name the same file. Give each its own.")


def _rules_of(task: Task, classes: list[str]) -> OverTime | None:
    """Returns None for a task whose scores are not those of classes."""
    if isinstance(task, Timeline):
        return OverTime(task.threshold_for(classes), task.smooth, task.background)
    if isinstance(task, Multilabel):
        return OverTime(task.threshold)
    return {"one class": OverTime(), "many classes": OverTime(threshold=0.5)}.get(task.labels().kind)


def _write_timeline(
    run: Path,
    files: list[Path],
    table: Path | None,
    checkpoint: str | None,
    timeline: Path,
    *,
    scores: Path | None,
    subtitles: Path | None,
    step: float | None,
    window: float | None,
    smooth: int | None,
    threshold: float | None,
) -> None:
    keep_freed_memory()
    trained = for_new_files(run, checkpoint)
    job = trained.job
    rules = _rules_of(job.task, trained.classes)
    if not rules or not trained.classes:
        raise UserError("--timeline needs a run that predicts classes: classification, multilabel or timeline.")
    if threshold is not None and rules.threshold is None:
        raise UserError("--threshold is for multi-label runs. This one gives each frame its best class.")
    if window and job.clip.validation().is_dense:
        raise UserError("--window is for clip=segments or clip=whole. This run's clip has a length of its own.")
    if job.data.annotations and job.data.annotations.resolve() in [
        path.resolve() for path in (timeline, scores) if path
    ]:
        raise UserError(f"{job.data.annotations} holds the run's annotations. Write to another file.")

    new = NewFiles(trained, files, table)
    if any(entry.start is not None or entry.end is not None for entry in new.entries):
        raise UserError("--timeline labels whole recordings. Leave the starts and ends out of the table.")
    if not len(new.catalog):
        new.raise_failures()
    names = [new.name(item) for item in range(len(new.catalog))]
    if not new.catalog.rates.all():
        raise UserError(f"{names[new.catalog.rates.argmin()]} has no timestamps, so it cannot have a timeline.")
    subtitle_files = [Path(str(subtitles).replace("{name}", Path(name).stem)) for name in names] if subtitles else []
    if len(set(subtitle_files)) < len(subtitle_files):
        raise UserError("Each file needs its own subtitles. Write --subtitles '{name}.vtt', and give no name twice.")

    usual_frames = median(item["length"] for item in read_lines(trained.run.items))

    def recording(item: int) -> Recording:
        builder = trained.builder(alone(new.catalog, item), views=1, crops=1, world=World())
        builder = builder.changed(
            fields={name: builder.fields[name] for name in job.model.taken_fields if name in builder.fields}
        )
        spread_over = max(round(window * new.catalog.rates[item] if window else usual_frames), 1)
        return Recording(names[item], builder, spread_over, subtitle_files[item] if subtitles else None)

    given: dict[str, Any] = {"smooth": smooth, "threshold": threshold}
    rules = rules._replace(**{name: value for name, value in given.items() if value is not None})
    runner = trained.runner(trained.builder(alone(new.catalog, 0), views=1, crops=1, world=World()), World())
    labeller = Labeller(runner.measure, trained.classes, step, rules)
    new.failures |= dict.fromkeys(labeller.write(map(recording, range(len(names))), timeline, scores), "damaged")
    log.info(f"Written to {timeline}")
    new.raise_failures()
