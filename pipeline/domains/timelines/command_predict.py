"""`clipline predict RUN FILE... --timeline OUT.csv`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from pipeline.app.arguments import user_path
from pipeline.app.commands.predict import predict as run_prediction
from pipeline.domains.timelines.predicting import TimelineWriter
from pipeline.errors import UserError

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
        run_prediction(**arguments)
        return
    if arguments["json"]:
        raise UserError("--timeline writes a table, not JSON. Leave --json out. For all scores, add --scores OUT.csv.")
    for name, (least, most) in RANGES.items():
        if options[name] is not None and not least <= options[name] <= most:
            raise UserError(f"--{name} must be from {least:,g} to {most:,g}.")
    _check_outputs(timeline, options["scores"], options["subtitles"])
    arguments["output"] = None  # a timeline names its own file
    run_prediction(**arguments, writer=TimelineWriter(timeline=timeline, **options))


def _check_outputs(timeline: Path, scores: Path | None, subtitles: Path | None) -> None:
    """Checks the output paths. If the user forgets one, the suffix check protects the video that comes next."""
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
