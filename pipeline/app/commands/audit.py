"""Ranks the items of a run or a sweep by how suspect their labels are, and finds near copies."""

import logging
from argparse import ArgumentParser
from functools import reduce
from operator import and_
from pathlib import Path

from tabulate import tabulate

from pipeline.app.arguments import add_no_copies, add_overrides, user_path
from pipeline.app.auditing.copies import report_copies
from pipeline.app.auditing.files import write_duplicates, write_labels, write_page
from pipeline.app.auditing.labels import about_skill, rank_items
from pipeline.app.config import saved_config
from pipeline.app.job import Job
from pipeline.catalog.copies.finding import Copies
from pipeline.catalog.known import Known
from pipeline.catalog.sources.base import with_known
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.runs.folder import Run
from pipeline.runs.known import with_places

log = logging.getLogger(__name__)
PRINTED = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=user_path, help="the folder of a run, or of a sweep such as one over data.fold")
    add_overrides(parser)
    add_no_copies(parser)
    parser.set_defaults(function=audit)


def audit(folder: Path, overrides: list[str], no_copies: bool) -> None:
    runs = _runs(folder)
    job = Job.of(saved_config(runs[0].folder, overrides))
    classes = runs[0].read_record()["classes"]
    source = with_known(job.source(), with_places(runs[0], Known()))
    splits = source.load(("train", "val", "test"), strict=False)
    if not splits.catalogs:
        raise UserError(f"None of the items of {runs[0]} can be read. If they have moved, add data.root=FOLDER.")
    if splits.classes != classes:
        raise UserError(f"The data no longer has the classes of {runs[0]}. Audit a run on the present data.")
    kind = job.task.labels().kind
    suspects, how = rank_items(runs, splits, kind)
    if not suspects:
        raise UserError(f"No item can be judged. {how} Audit a run that has trained on the data as it is now.")
    output = Run(folder).audit
    write_labels(output / "labels.csv", suspects, are_numbers=kind == "number")
    rows = [
        [printable(each.catalog.path(each.item)), each.label, each.suggested, each.score] for each in suspects[:PRINTED]
    ]
    table = tabulate(rows, ["path", "label", "suggested", "score"], floatfmt=".3f", disable_numparse=[0, 1, 2])
    log.info(f"{how}\n\n{table}\n")
    if weak := about_skill(runs):
        log.warning(weak)

    pairs: list[Copies] = []
    about_copies = "Near copies were not looked for, so any duplicates.csv is from an earlier audit."
    if not no_copies:
        pairs, about_copies = report_copies(job.data, splits.catalogs, output)
        write_duplicates(output / "duplicates.csv", pairs)
        log.info(about_copies)
    mode = reduce(and_, (catalog.mode_of_copies(output) for catalog in splits.catalogs.values()))
    texts = {"name": folder.resolve().name, "how": how, "weak": weak, "about_copies": about_copies}
    write_page(output / "report.html", suspects, pairs, mode, **texts)
    log.info(f"Report: {output / 'report.html'}")


def _runs(folder: Path) -> list[Run]:
    """Returns the run itself, or the finished runs of a sweep. Raises unless they have the same kind of labels."""
    if Run(folder).has_begun():
        return [Run(folder)]
    runs = [run for run in Run.all_under(folder) if run.summary.exists() and not run.pruned.exists()]
    if not runs:
        raise UserError(f"{folder} is neither a run, nor a sweep with a finished one. Runs are under outputs/.")
    if len({(*run.read_record()["classes"], *run.read_record()["headline"]) for run in runs}) > 1:
        raise UserError(f"The runs in {folder} have different classes or tasks. Name one of them, such as {runs[0]}.")
    return runs
