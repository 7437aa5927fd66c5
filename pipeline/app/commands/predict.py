"""Labels new files, or folders of them."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import add_checkpoint, add_views, user_path
from pipeline.app.new_files import NewFiles, predictions
from pipeline.app.trained import for_new_files
from pipeline.common.files import json_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path)
    parser.add_argument("files", nargs="*", type=user_path)
    parser.add_argument(
        "--table", type=user_path, metavar="FILE", help="predict its rows, whose columns the model may take"
    )
    parser.add_argument("--json", action="store_true", help="one JSON line a file, with the scores")
    add_views(parser)
    add_checkpoint(parser)
    parser.set_defaults(function=predict)


def predict(
    run: Path, files: list[Path], views: int, crops: int, checkpoint: str | None, json: bool, table: Path | None = None
) -> None:
    trained = for_new_files(run, checkpoint)
    new = NewFiles(trained, files, table)
    for record in predictions(trained, new, views, crops):
        times = [f"{record[key]:g}" if record[key] is not None else "" for key in ("start", "end") if key in record]
        line = "\t".join([record["path"], *times, trained.job.task.describe(record)]) + "\n"
        sys.stdout.write(json_line(record).decode() if json else line)
    new.raise_failures()
