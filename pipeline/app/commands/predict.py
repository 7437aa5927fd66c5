"""Labels new files, or folders of them."""

import logging
import re
import sys
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

from pipeline.app.arguments import add_checkpoint, add_views, user_path
from pipeline.app.console import messages_on_stderr
from pipeline.app.predicting.files import NewFiles, predictions
from pipeline.app.trained import for_new_files
from pipeline.common.files import json_line
from pipeline.common.spreadsheets import number_cell
from pipeline.errors import UserError

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, help="a run's folder")
    parser.add_argument(
        "files",
        nargs="*",
        type=user_path,
        help="files, or folders of them, and any data.KEY=VALUE that differs from the run's",
    )
    parser.add_argument(
        "--table",
        type=user_path,
        metavar="FILE",
        help="predict each row of this table. It needs a path, and the columns that the model takes. A row with a "
        "start and an end is a segment, and its line has those too. A path is looked for beside the table, then in "
        "the working folder, and then under the run's data.root",
    )
    parser.add_argument("--ask", metavar="TEXT", help="the question about each file, for a run that answers questions")
    parser.add_argument(
        "--output",
        type=user_path,
        metavar="OUT.csv",
        help="for keypoints and boxes: write the table here, and not to the screen; {name} stands for a video's name",
    )
    parser.add_argument("--json", action="store_true", help="one JSON line a file, with the scores")
    add_views(parser)
    add_checkpoint(parser)
    parser.set_defaults(function=predict)


def predict(
    run: Path,
    files: list[Path],
    views: int,
    crops: int,
    checkpoint: str | None,
    json: bool,
    table: Path | None = None,
    ask: str | None = None,
    output: Path | None = None,
) -> None:
    overrides = [str(file) for file in files if re.match(r"data\.\w+=", str(file)) and not file.exists()]
    files = [file for file in files if str(file) not in overrides]
    trained = for_new_files(run, checkpoint, overrides)
    if name := trained.job.task.own_predict:
        if json or ask or (output and output.suffix.lower() != ".csv"):
            raise UserError("This run predicts a table. Leave --json and --ask out, and let --output end in .csv.")
        if output and any(output.resolve() == each.resolve() for each in (table, trained.job.data.annotations) if each):
            raise UserError(f"{output} holds annotations. Write to another file.")
        with messages_on_stderr():
            import_module(name).predict(trained, files, table, output)
            if output:
                log.info(f"Written to {output}")
        return
    if output:
        raise UserError("--output is for keypoints and boxes. Send this run's lines to a file with > FILE.")
    new = NewFiles(trained, files, table, ask)
    for record in predictions(trained, new, views, crops):
        times = ["" if record[key] is None else number_cell(record[key]) for key in ("start", "end") if key in record]
        line = "\t".join([record["path"], *times, trained.job.task.describe(record)]) + "\n"
        sys.stdout.write(json_line(record).decode() if json else line)
    new.raise_failures()
