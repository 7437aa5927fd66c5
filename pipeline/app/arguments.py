"""What the commands' lists of arguments share."""

import argparse
from pathlib import Path


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def __getitem__(self, name: str) -> argparse.ArgumentParser:
        return self.parsers.choices[name]

    def add(
        self, name: str, function: str, summary: str, *paths: str, overrides: bool = False
    ) -> argparse.ArgumentParser:
        """`function` is "module:name" under pipeline.app. It gets the arguments by name, and is imported only then."""
        command = self.parsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(function=function)
        for path in paths:
            command.add_argument(path, type=user_path)
        if overrides:
            command.add_argument("overrides", nargs="*", default=[])
        return command


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def count(text: str) -> int:
    if not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError("must be from 1 to 1000")
    return int(text)
