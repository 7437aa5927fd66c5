"""Trains, or sweeps with -m.

It hands its command line to Hydra, which runs one job or a sweep of them.
"""

import gc
import logging
import os
import secrets
import shlex
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from pipeline.app.config import drop_inherited, explained, literal, quoted
from pipeline.app.console import console
from pipeline.app.project import CONF, VARIABLE, ProjectFirst, find_project
from pipeline.app.resuming import folder_in_sweep, job_values
from pipeline.common import cluster
from pipeline.common.full_disk import full_disk
from pipeline.common.secrets import redacted
from pipeline.errors import UserError
from pipeline.runs.folder import Run
from pipeline.runs.identity import FREE_KEYS
from pipeline.seeding import derive

log = logging.getLogger(__name__)


class PastHydra(BaseException):
    """Carries an error past Hydra, which prints an extra line above every `Exception` that it catches."""


def launch(arguments: list[str]) -> None:
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    # Hydra allows no option between the overrides, so -m goes first.
    arguments = sorted(arguments, key=lambda argument: argument not in ("-m", "--multirun"))
    environment = {"CLIPLINE_RUN_NAME": _run_name(arguments), "HYDRA_FULL_ERROR": "1"}
    environment[VARIABLE] = str(find_project() or "")  # a launcher's jobs do not run the project's own script
    argv = ["clipline train", *(literal(argument, sweep=sweep) for argument in arguments)]
    NoteSweep.folder = None
    ProjectFirst.register()
    logging.raiseExceptions = False  # or Hydra's own messages would each print a traceback into a closed pipe
    try:
        with _patched_argv_and_environment(argv, environment), explained(arguments):
            hydra.main(str(CONF), "train", version_base="1.3")(run_job)()
    except PastHydra as wrapped:
        raise wrapped.args[0] from None
    except OSError as error:  # Hydra writes a sweep's config itself
        raise full_disk(error, error.filename or NoteSweep.folder) or error from None
    finally:
        if NoteSweep.folder and cluster.place().rank == 0:
            _report_sweep(NoteSweep.folder)


@contextmanager
def _patched_argv_and_environment(argv: list[str], environment: dict[str, str]) -> Iterator[None]:
    """Sets `sys.argv` and environment variables within the block, because `hydra.main` reads its input from them."""
    argv_before = sys.argv
    environment_before = {name: os.environ[name] for name in environment if name in os.environ}
    sys.argv = argv
    os.environ.update(environment)
    try:
        yield
    finally:
        sys.argv = argv_before
        for name in environment:
            del os.environ[name]
        os.environ.update(environment_before)


def run_job(config: DictConfig) -> float | None:
    """Returns the task's goal, such as `val_top1`, or else `val_loss`, for sweepers that optimise."""
    from pipeline.app.train import train  # imports torch, which `--help` and a misspelt key need not wait for
    from pipeline.runs.record import RunStart
    from pipeline.training.world import World

    settings = HydraConfig.get()
    runtime: Any = OmegaConf.to_container(settings.runtime)  # not resolved, because a folder's name may hold a ${x}
    numbered = run = Path(runtime["output_dir"])
    overrides: Any = OmegaConf.to_container(settings.overrides.task)
    try:
        with console():
            drop_inherited(config, overrides)
        how_to_resume = None
        if settings.mode == RunMode.MULTIRUN:
            sweep = Path(settings.sweep.dir).absolute()
            how_to_resume = f"resume=auto hydra.sweep.dir={shlex.quote(str(sweep))}"
            if config.get("resume"):
                swept = settings.callbacks.get("note_sweep", {}).get("swept", ())
                run = folder_in_sweep(config, overrides, sweep, numbered, swept)
        values, notes = job_values(config, RunStart(Run(run), config.get("resume")).earlier, overrides)
        summary = train(values, run, overrides, notes=notes, how_to_resume=how_to_resume)
    except Exception as error:
        # Hydra would start the next job on this rank alone, while the others wait for it in this one.
        if settings.mode != RunMode.MULTIRUN or not World.current().all_have_failed():
            raise PastHydra(error) from None
        # The sweep goes on. Hydra keeps every failure, and raises the first at the end.
        print(redacted(f"Job {settings.job.num} failed: {error}"), file=sys.stderr)
        _release_variables(error)
        raise
    finally:
        with suppress(OSError):
            numbered.rmdir()  # succeeds only if nothing was written there
    goal = summary.get(f"val_{Run(run).read_record()['goal']}")
    return summary["val_loss"] if goal is None else goal


def _release_variables(error: BaseException | None) -> None:
    """Frees the locals in an error's traceback, which would otherwise keep the job's whole network in memory."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()


class NoteSweep(Callback):
    """Tells the launching process a sweep's folder, and tells its jobs which keys are swept.

    A callback is the only way that Hydra offers to do this.
    """

    folder: Path | None = None

    def __init__(self, swept: Sequence[str] = ()) -> None:
        self.swept = swept

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        NoteSweep.folder = Path(config.hydra.sweep.dir).absolute()
        # A job composes its config again, perhaps on a node that does not get our environment.
        tasks: Any = OmegaConf.to_container(config.hydra.overrides.task)
        parsed = OverridesParser.create().parse_overrides(tasks)
        swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
        swept += [key.lstrip("+") for key in config.hydra.sweeper.get("params") or ()]
        with read_write(config.hydra.overrides.hydra):
            config.hydra.overrides.hydra.append(f"++hydra.callbacks.note_sweep.swept=[{','.join(map(quoted, swept))}]")
            config.hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(str(NoteSweep.folder))}")


def _report_sweep(folder: Path) -> None:
    from pipeline.reporting.report import write_report
    from pipeline.reporting.sweep import sweep_table

    if jobs := Run.all_under(folder):
        with console():
            log.info(f"\n{sweep_table(folder, jobs)}\n")
            try:
                log.info(f"Report: {write_report(folder)}")
            except UserError as error:  # which must not hide how the jobs ended
                log.warning(str(error))


def _run_name(arguments: list[str]) -> str:
    """Returns the name of the default folder under outputs/. With resume=auto, the same command gets the same name."""
    if "resume=auto" in arguments:
        kept = [
            argument
            for argument in arguments
            if "," in argument or argument.replace("=", ".").split(".")[0] not in FREE_KEYS
        ]
        return f"auto-{derive(*sorted(kept)):016x}"
    if cluster.place().size == 1:
        return _new_name(arguments)
    from pipeline.training.world import World

    return World.current().on_main_rank(lambda: _new_name(arguments))


def _new_name(arguments: list[str]) -> str:
    """Returns a folder name made of the time and a suffix, by which a requeued job finds its first attempt's folder."""
    job = cluster.job_id()
    mark = f"job{job}-{derive(*arguments) % 16**6:06x}" if job else secrets.token_hex(2)
    earlier = sorted(Path("outputs").glob(f"*_{mark}")) if cluster.is_requeued() else []
    return earlier[-1].name if earlier else f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{mark}"
