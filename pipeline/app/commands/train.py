"""Trains, or sweeps with -m.

It hands its command line to Hydra, which runs one job or a sweep of them.
"""

import gc
import logging
import multiprocessing
import os
import re
import secrets
import shlex
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pipeline.app.config import drop_inherited, explained, literal
from pipeline.app.console import console
from pipeline.app.project import CONF, VARIABLE, ProjectFirst, find_project
from pipeline.app.resuming import folder_in_sweep, job_values
from pipeline.app.sweeps.launching import NoteSweep, report_sweep
from pipeline.common import cluster
from pipeline.common.full_disk import full_disk
from pipeline.common.secrets import redacted
from pipeline.errors import UserError
from pipeline.loading.resources import SWEEP_VARIABLE
from pipeline.runs.folder import Run
from pipeline.runs.identity import FREE_KEYS
from pipeline.runs.sweep_folder import SweepFolder, typed_values
from pipeline.seeding import derive

SEARCH = "hydra/sweeper=search"
LAUNCHER = ("hydra/launcher", "hydra.launcher")


class PastHydra(BaseException):
    """Carries an error past Hydra, which prints an extra line above every `Exception` that it catches."""


def launch(arguments: list[str]) -> None:
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    if SEARCH in arguments and not sweep:
        raise UserError("A search is a sweep. Add -m.")
    # Hydra allows no option between the overrides, so -m goes first.
    arguments = sorted(arguments, key=lambda argument: argument not in ("-m", "--multirun"))
    environment = {"CLIPLINE_RUN_NAME": _run_name(arguments), "HYDRA_FULL_ERROR": "1", SWEEP_VARIABLE: ""}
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
        NoteSweep.scratch = None
        if NoteSweep.folder and cluster.place().rank == 0:
            report_sweep(NoteSweep.folder)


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
    """Returns the last value of the metric that compares runs, such as `val_top1`, for sweepers that optimise."""
    from pipeline.app.train import train  # imports torch, which `--help` and a misspelt key need not wait for
    from pipeline.runs.record import RunStart
    from pipeline.training.world import World

    if multiprocessing.get_start_method(allow_none=True) == "loky":  # joblib's, which cannot start our workers
        multiprocessing.set_start_method("fork", force=True)
    settings = HydraConfig.get()
    runtime: Any = OmegaConf.to_container(settings.runtime)  # not resolved, because a folder's name may hold a ${x}
    numbered = run = Path(runtime["output_dir"])
    overrides: Any = OmegaConf.to_container(settings.overrides.task)
    sweep = SweepFolder(Path(settings.sweep.dir).absolute()) if settings.mode == RunMode.MULTIRUN else None
    swept = settings.callbacks.get("note_sweep", {}).get("swept", ())
    own_values = {key: text for key, text in typed_values(overrides).items() if key in swept}
    try:
        with console():
            drop_inherited(config, overrides)
        how_to_resume = f"resume=auto hydra.sweep.dir={shlex.quote(str(sweep.folder))}" if sweep else None
        if sweep and config.get("resume"):
            run = folder_in_sweep(config, overrides, sweep.folder, numbered, swept)
        values, notes = job_values(config, RunStart(Run(run), config.get("resume")).earlier, overrides)
        if sweep:
            _require_direction(values, settings.sweeper.get("direction"))
            sweep.forget_failure(own_values)
        summary = train(values, run, overrides, notes=notes, how_to_resume=how_to_resume)
    except Exception as error:
        # Hydra would start the next job on this rank alone, while the others wait for it in this one.
        if not sweep or not World.current().all_have_failed():
            raise PastHydra(error) from None
        # The sweep goes on. Hydra keeps every failure, and raises the first at the end.
        print(redacted(f"Job {settings.job.num} failed: {error}"), file=sys.stderr)
        if World.current().rank == 0 and not Run(run).summary.exists():
            with suppress(UserError, OSError):
                sweep.note_failure(os.path.relpath(run, sweep.folder), own_values, error)
        _release_variables(error)
        raise
    finally:
        with suppress(OSError):
            numbered.rmdir()  # succeeds only if nothing was written there
    return summary.get(Run(run).read_record()["criterion"]["metric"], summary["val_loss"])


def _require_direction(values: dict[str, Any], direction: Any) -> None:
    """Refuses another sweeper, such as Hydra's plug-in for Optuna, if it would take the worst trial for the best."""
    from pipeline.app.job import Job

    if direction is not None:
        job = Job.of(values)
        criterion = job.monitor.criterion(job.task)
        right = "minimize" if criterion["is_error"] else "maximize"
        if right not in str(direction):
            fix = f"Add hydra.sweeper.direction={right}, or use {SEARCH}."
            raise PastHydra(UserError(f"This sweeper would look for the worst {criterion['metric']}. {fix}"))


def _release_variables(error: BaseException | None) -> None:
    """Frees the locals in an error's traceback, which would otherwise keep the job's whole network in memory."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()


def _run_name(arguments: list[str]) -> str:
    """Returns the name of the default folder under outputs/.

    With resume=auto, and for a search, the same command gets the same name.
    """
    if "resume=auto" in arguments or SEARCH in arguments:
        free = {*FREE_KEYS} - {"epochs"} if SEARCH in arguments else {*FREE_KEYS}
        kept = [argument for argument in arguments if "," in argument or re.split("[=.]", argument)[0] not in free]
        if SEARCH in arguments:
            kept = [
                argument for argument in kept if not argument.startswith(("hydra.sweeper.n_", "resume=", *LAUNCHER))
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
