"""The argument types and options that several commands share."""

import argparse
from pathlib import Path

VIEWS, CROPS = 4, 3


def user_path(text: str) -> Path:
    """Parses a path from the command line, and expands any ~ in it."""
    return Path(text).expanduser()


def count(text: str) -> int:
    """Parses an option that counts something, and so is at least 1."""
    if not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError("must be from 1 to 1000")
    return int(text)


def add_overrides(parser: argparse.ArgumentParser) -> None:
    """Lets a command take config overrides, as key=value."""
    parser.add_argument("overrides", nargs="*", default=[], help="key=value, as for clipline train")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint", help="the weights to use: best, last or a file (default: best, if there is one)"
    )


def add_views(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--views", type=count, default=VIEWS, help="how many clips are spread over each item (default: 4)"
    )
    parser.add_argument("--crops", type=count, default=CROPS, help="how many crops are taken of each clip (default: 3)")


def add_no_copies(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-copies", action="store_true", help="do not look for near copies, which decodes every video once"
    )
