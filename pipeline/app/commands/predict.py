"""Labels new files, or folders of them."""

import logging
import re
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import add_checkpoint, add_views, user_path
from pipeline.app.console import messages_on_stderr
from pipeline.app.predicting.predictor import RunPredictor
from pipeline.app.trained import for_new_files
from pipeline.errors import UserError
from pipeline.tasks.writers import PredictionRequest, PredictionWriter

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
        help="for a task that predicts a table: write it here, and not to the screen; {name} stands for a video's name",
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
    writer: PredictionWriter | None = None,
) -> None:
    """Runs `clipline predict` with the options of its command line. A `writer` takes the place of the task's own."""
    overrides = [str(file) for file in files if re.match(r"data\.\w+=", str(file)) and not file.exists()]
    files = [file for file in files if str(file) not in overrides]
    trained = for_new_files(run, checkpoint, overrides)
    predictor = RunPredictor(trained)
    request = PredictionRequest(
        paths=files, table=table, ask=ask, views=views, crops=crops, output=output, as_json=json
    )
    writer = writer or trained.job.task.prediction_writer()
    if not writer.writes_table:
        if output:
            raise UserError(
                "--output is for a task that predicts a table. Send this run's lines to a file with > FILE."
            )
        writer.write(predictor, request)
        return
    if json or ask or (output and output.suffix.lower() != ".csv"):
        raise UserError("This run predicts a table. Leave --json and --ask out, and let --output end in .csv.")
    if output and any(output.resolve() == path.resolve() for path in (table, trained.job.data.annotations) if path):
        raise UserError(f"{output} holds annotations. Write to another file.")
    with messages_on_stderr():
        writer.write(predictor, request)
        if output:
            log.info(f"Written to {output}")
