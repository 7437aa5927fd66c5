"""The command line. A command's module is imported only when it runs, because torch takes seconds."""

import argparse
import errno
import io
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pipeline.app.arguments import user_path
from pipeline.app.console import console, silence
from pipeline.common.files import PACKAGE, home
from pipeline.common.full_disk import full_disk
from pipeline.common.secrets import redacted
from pipeline.errors import UserError

TOO_MANY_FILES = "Too many files are open. Raise the limit (ulimit -n 4096), or lower loader.num_workers."


def main(argv: Sequence[str] | None = None) -> None:
    """Runs `clipline` with these arguments, by default the process's own. A mistake raises `SystemExit`."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the letters of a name
    try:
        _run(arguments)
    except UserError as error:
        raise SystemExit(redacted(f"Error: {error}")) from None
    except BrokenPipeError:  # the pipe's reader, such as `head`, has closed it
        silence(sys.stdout)
        raise SystemExit(128 + signal.SIGPIPE) from None
    except OSError as error:
        if full := full_disk(error, error.filename or _unnamed_file()):
            raise SystemExit(f"Error: {full}") from None
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise SystemExit(f"Error: {TOO_MANY_FILES}") from None
        if not error.filename:
            raise
        raise SystemExit(f"Error: {error.filename}: {error.strerror}.") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _run(arguments: list[str]) -> None:
    if arguments[:1] == ["train"]:
        import_module(f"{__package__}.commands.train").launch(arguments[1:])
        return
    parser = command_parser(arguments[0] if arguments else None)
    known, rest = parser.parse_known_args(arguments)  # overrides and files may stand between options
    options = vars(known)
    if rest and (not {"overrides", "files"} & options.keys() or any(argument.startswith("-") for argument in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "files" in options:
        options["files"] = [*options["files"], *map(user_path, rest)]
    options.get("overrides", []).extend(rest)
    with console():
        options.pop("function")(**options)
    sys.stdout.flush()


def _unnamed_file() -> str:
    """Describes which file a failed write may have been for, when the error has no path.

    Our own results get their path from `writing`, so only these few files remain.
    """
    try:
        sys.stdout.flush()
    except OSError:
        silence(sys.stdout)  # or Python would try again at exit, and print that error too
        return "The standard output"
    return f"The standard output, a temporary file or a file under {home()}"


def command_files() -> dict[str, list[Path]]:
    """Returns the files that define each command.

    Each file in commands/ is a command. A domain's command_NAME.py is one too, or adds options if the command NAME
    exists already.
    """
    files = defaultdict(list)
    for path in [*PACKAGE.glob("app/commands/[a-z]*.py"), *sorted(PACKAGE.glob("*/*/command_*.py"))]:
        files[path.stem.removeprefix("command_")].append(path)
    return dict(sorted(files.items()))


def command_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("clipline", description="A training pipeline for video. Overrides are key=value.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, paths in command_files().items():
        summary = paths[0].read_text("utf-8").partition("\n")[0].strip('"')  # the first line of its docstring
        command = subparsers.add_parser(name, help=summary, description=summary)
        for path in paths if name == chosen != "train" else ():  # Hydra parses the arguments of `train`
            import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)).add_arguments(command)
    return parser
