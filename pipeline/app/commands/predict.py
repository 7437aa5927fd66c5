"""Labels new files, or folders of them."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import add_checkpoint, add_views, user_path
from pipeline.app.trained import NewFiles, for_new_files, predictions
from pipeline.common.files import json_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path)
    parser.add_argument("files", nargs="+", type=user_path)
    parser.add_argument("--json", action="store_true", help="one JSON line a file, with the scores")
    add_views(parser)
    add_checkpoint(parser)
    parser.set_defaults(function=predict)


def predict(run: Path, files: list[Path], views: int, crops: int, checkpoint: str | None, json: bool) -> None:
    trained = for_new_files(run, checkpoint)
    new = NewFiles(trained, files)
    for record in predictions(trained, new, views, crops):
        sys.stdout.write(
            json_line(record).decode() if json else f"{record['path']}\t{trained.job.task.describe(record)}\n"
        )
    new.raise_failures()
