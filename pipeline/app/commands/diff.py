"""Names the first step where two runs' data differ."""

import logging
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import user_path
from pipeline.runs.compare import diff_runs
from pipeline.runs.folder import Run

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run_a", type=user_path, help="a run's folder")
    parser.add_argument("run_b", type=user_path, help="another run, whose loader and ranks may differ")
    parser.set_defaults(function=diff)


def diff(run_a: Path, run_b: Path) -> None:
    for run in (run_a, run_b):
        Run(run).read_record()
    if difference := diff_runs(run_a, run_b):
        raise SystemExit(f"The runs differ at {difference}.")
    log.info("Both runs were given the same data at every step.")
