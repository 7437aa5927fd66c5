"""Writes report.html for a run or a sweep, and a sweep's jobs.csv and study.csv."""

import logging
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import user_path
from pipeline.reporting.report import write_report
from pipeline.reporting.sweep import SweepResults
from pipeline.runs.folder import Run

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=user_path, help="the folder of a run or a sweep, which may still be going on")
    parser.set_defaults(function=report)


def report(folder: Path) -> None:
    sweep = SweepResults(folder) if Run.all_under(folder) and not Run(folder).exists() else None
    log.info(write_report(folder, sweep))
    if sweep:
        log.info(f"\n{sweep.text()}")
