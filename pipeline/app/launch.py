"""`clipline train`: hands the command line to Hydra, which runs one job or a sweep of them."""

import logging
import os
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from pipeline.app.config import CONF, explained, literal, resolved
from pipeline.app.console import console
from pipeline.errors import UserError
from pipeline.seeding import derive

log = logging.getLogger(__name__)
FREE_TO_CHANGE = ("epochs", "loader", "cache", "checkpoint_every", "accumulate", "device", "tensorboard")


class PastHydra(BaseException):
    """Carries an error out, without the line that Hydra prints above every `Exception`."""


def launch(arguments: list[str]) -> None:
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    arguments = sorted(arguments, key=lambda each: each not in ("-m", "--multirun"))  # Hydra needs overrides unbroken
    environment = {"CLIPLINE_RUN_NAME": _run_name(arguments), "HYDRA_FULL_ERROR": "1"}
    argv = ["clipline train", *(literal(argument, sweep=sweep) for argument in arguments)]
    NoteSweep.folder = None
    try:
        with patch.dict(os.environ, environment), patch.object(sys, "argv", argv), explained(arguments):
            hydra.main(str(CONF), "train", version_base="1.3")(run_job)()
    except PastHydra as wrapped:
        raise wrapped.args[0] from None
    finally:
        if NoteSweep.folder and os.environ.get("RANK", "0") == "0":
            _report_sweep(NoteSweep.folder)


def run_job(config: DictConfig) -> float | None:
    """Returns `val_top1`, or else `val_loss`, for sweepers that optimise."""
    from pipeline.app.train import train  # imports torch, which `--help` and a misspelt key need not wait for

    settings = HydraConfig.get()
    run = Path(settings.runtime.output_dir)
    try:
        summary = train(resolved(config), run, list(settings.overrides.task))
    except (UserError, OSError) as error:
        if settings.mode != RunMode.MULTIRUN:
            raise PastHydra(error) from None
        # The sweep goes on, and Hydra raises only its first failure.
        print(f"Job {settings.job.num} failed: {error}", file=sys.stderr)
        raise
    finally:
        with suppress(OSError):
            run.rmdir()  # if it is as empty as Hydra made it
    return summary["val_loss"] if summary["val_top1"] is None else summary["val_top1"]


class NoteSweep(Callback):
    """Hydra's one way to tell the launching process where a sweep goes."""

    folder: Path | None = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        NoteSweep.folder = Path(config.hydra.sweep.dir).absolute()


def _report_sweep(folder: Path) -> None:
    from pipeline.reporting.report import write_report
    from pipeline.reporting.sweep import find_jobs, sweep_table

    if jobs := find_jobs(folder):
        with console():
            log.info(f"\n{sweep_table(folder, jobs)}\n\nReport: {write_report(folder)}")


def _run_name(arguments: list[str]) -> str:
    """The default folder under outputs/. With resume=auto, the same command must find the same one again."""
    if "resume=auto" in arguments:
        kept = [each for each in arguments if "," in each or each.replace("=", ".").split(".")[0] not in FREE_TO_CHANGE]
        return f"auto-{derive(*sorted(kept)):016x}"
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"
    if "RANK" in os.environ:
        from pipeline.training.world import World

        return World.current().first(lambda: name)
    return name
