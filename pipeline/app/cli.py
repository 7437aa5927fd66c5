"""The command line. A command's module is imported only when it runs, because torch takes seconds."""

import argparse
import errno
import io
import pkgutil
import signal
import sys
from collections.abc import Sequence

from pipeline.app import extra_commands
from pipeline.app.arguments import Commands, count, user_path
from pipeline.app.console import console, silence
from pipeline.errors import UserError

TOO_MANY_FILES = "Too many files are open. Raise the limit (ulimit -n 4096), or lower loader.num_workers."


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the letters of a name
    try:
        if arguments[:1] == ["train"]:
            pkgutil.resolve_name("pipeline.app.commands.train:launch")(arguments[1:])
            return
        parser = _parser()
        known, rest = parser.parse_known_args(arguments)  # overrides may stand between options
        options = vars(known)
        if rest and ("overrides" not in options or any(each.startswith("-") for each in rest)):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        options.get("overrides", []).extend(rest)
        with console():
            pkgutil.resolve_name(f"pipeline.app.{options.pop('function')}")(**options)
        sys.stdout.flush()
    except UserError as error:
        raise SystemExit(f"Error: {error}") from None
    except BrokenPipeError:  # its reader, such as `head`, has seen enough
        silence(sys.stdout)
        raise SystemExit(128 + signal.SIGPIPE) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise SystemExit(f"Error: {error.strerror}. Free some space. A run then goes on with resume.") from None
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise SystemExit(f"Error: {TOO_MANY_FILES}") from None
        if not error.filename:
            raise
        raise SystemExit(f"Error: {error.filename}: {error.strerror}.") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("clipline", description="A training pipeline for video. Overrides are key=value.")
    commands = Commands(parser)
    add = commands.add

    commands.parsers.add_parser("train", help="train, or sweep with -m; see clipline train --help")
    add("check", "commands.check:check", "index and describe a dataset, without training", overrides=True)
    add("cache", "commands.check:fill_cache", "fill the shared cache ahead of training", overrides=True)

    prepare = add(
        "prepare", "commands.prepare:prepare", "write a fast-to-decode copy of a folder", "source", "destination"
    )
    prepare.add_argument("--short-side", type=int, default=256, help="a cap in pixels, or 0 for none (default: 256)")
    prepare.add_argument("--crf", type=float, default=20, help="x264 quality: lower is better (default: 20)")
    prepare.add_argument("--fps", type=float, help="of folders of frames (default: 30)")
    prepare.add_argument("--pattern", help="of the names of their images (default: as for data=frames)")
    prepare.add_argument("--bit-depth", type=int, help="the bits in use, if they are 16-bit PNG files (default: 16)")
    prepare.add_argument("--workers", type=int, help="default: one for each core")

    replay = add("replay", "commands.replay:replay", "rebuild logged batches, and compare them", "run", overrides=True)
    replay.add_argument("--step", type=int, help="default: every step")
    replay.add_argument("--split", choices=["train", "val"], help="default: train for one step, else both")
    replay.add_argument("--save", type=user_path, metavar="FILE.pt", help="save the step's tensors")
    replay.add_argument("--picture", type=user_path, metavar="FILE.png", help="draw the step's clips and crops")
    add("diff", "commands.prepare:diff", "name the first step where two runs' data differ", "run_a", "run_b")

    evaluate = add(
        "evaluate", "commands.evaluate:evaluate", "evaluate a checkpoint on several views", "run", overrides=True
    )
    evaluate.add_argument("--split", choices=["train", "val", "test", "all"], help="default: val, or all of new data")
    evaluate.add_argument("--output", type=user_path, metavar="FOLDER", help="default: under RUN/evaluations")
    predict = add("predict", "commands.evaluate:predict", "label new files, or folders of them", "run")
    predict.add_argument("files", nargs="+", type=user_path)
    predict.add_argument("--json", action="store_true", help="one JSON line a file, with the scores")
    for command in (evaluate, predict):
        command.add_argument("--views", type=count, default=4, help="clips, spread over each item (default: 4)")
        command.add_argument("--crops", type=count, default=3, help="crops of each clip (default: 3)")
        command.add_argument("--checkpoint", help="best, last or a file (default: best, if there is one)")

    add("report", "commands.prepare:report", "write report.html for a run or a sweep", "folder")
    for module in pkgutil.iter_modules(extra_commands.__path__):
        pkgutil.resolve_name(f"{extra_commands.__name__}.{module.name}:add_to")(commands)
    pkgutil.resolve_name("pipeline.app.commands.predict_timeline:add_to")(commands)
    return parser
