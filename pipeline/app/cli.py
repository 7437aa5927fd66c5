"""The command line. A command's module is imported only when it runs, because torch takes seconds."""

import argparse
import ast
import errno
import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pipeline.app.arguments import user_path
from pipeline.app.console import console, silence
from pipeline.common.files import home
from pipeline.common.full_disk import full_disk
from pipeline.common.secrets import redacted
from pipeline.errors import UserError

COMMANDS = Path(__file__).with_name("commands")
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
    except BrokenPipeError:  # its reader, such as `head`, has seen enough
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
    if rest and (not {"overrides", "files"} & options.keys() or any(each.startswith("-") for each in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "files" in options:
        options["files"] = [*options["files"], *map(user_path, rest)]
    options.get("overrides", []).extend(rest)
    with console():
        options.pop("function")(**options)
    sys.stdout.flush()


def _unnamed_file() -> str:
    """A failed write gives no path. Our own results get theirs from `writing`, which leaves these."""
    try:
        sys.stdout.flush()
    except OSError:
        silence(sys.stdout)  # or Python would try again at exit, and print that error too
        return "The standard output"
    return f"The standard output, a temporary file or a file under {home()}"


def command_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Each file in commands/ is a command. One called COMMAND_x adds its arguments to that command."""
    parser = argparse.ArgumentParser("clipline", description="A training pipeline for video. Overrides are key=value.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for path in sorted(COMMANDS.glob("[a-z]*.py")):
        name = path.stem.partition("_")[0]
        if name == path.stem:
            summary = str(ast.get_docstring(ast.parse(path.read_bytes()))).partition("\n")[0]
            subparsers.add_parser(name, help=summary, description=summary)
        if name == chosen != "train" and name in subparsers.choices:  # Hydra parses that one's
            import_module(f"{__package__}.commands.{path.stem}").add_arguments(subparsers.choices[name])
    return parser
