"""Writes report.html for a run or a sweep."""

import logging
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import user_path
from pipeline.reporting.report import write_report

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=user_path, help="the folder of a run or a sweep, which may still be going on")
    parser.set_defaults(function=report)


def report(folder: Path) -> None:
    log.info(write_report(folder))
