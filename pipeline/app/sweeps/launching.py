"""What the process that starts a sweep does before and after its jobs."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, ValueType
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from pipeline.app.config import quoted
from pipeline.app.console import console
from pipeline.common import cluster, machine
from pipeline.errors import UserError
from pipeline.loading.cache.scratch import Scratch
from pipeline.loading.resources import SweepContext
from pipeline.runs.folder import Run
from pipeline.runs.identity import is_repeat, is_within
from pipeline.runs.sweep_folder import SweepFolder, typed_values

log = logging.getLogger(__name__)


class NoteSweep(Callback):
    """Tells the launching process a sweep's folder, and tells its jobs which keys are swept and what they share.

    A callback is the only way that Hydra offers to do this.
    """

    folder: Path | None = None
    scratch: Scratch | None = None  # held here, so that it outlasts each job

    def __init__(self, swept: Sequence[str] = ()) -> None:
        self.swept = swept

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        NoteSweep.folder = Path(config.hydra.sweep.dir).absolute()
        tasks: Any = OmegaConf.to_container(config.hydra.overrides.task)
        sweeper = config.hydra.sweeper
        given = [f"{key}={text}" for key, text in (sweeper.get("params") or {}).items()]
        parsed = OverridesParser.create().parse_overrides([*given, *tasks])
        sweeps = {override.key_or_group: override for override in parsed}
        sweeps = {key: override for key, override in sweeps.items() if override.is_sweep_override()}
        # A job composes its config again, perhaps on a node that does not get our environment.
        with read_write(config.hydra.overrides.hydra):
            config.hydra.overrides.hydra.append(f"++hydra.callbacks.note_sweep.swept=[{','.join(map(quoted, sweeps))}]")
            config.hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(str(NoteSweep.folder))}")
        grid = [] if "n_trials" in sweeper else _grid(list(sweeps.values()))
        if grid and cluster.place().rank == 0:
            with suppress(UserError):  # the first job says what is wrong with the folder
                SweepFolder(NoteSweep.folder).write_plan(list(sweeps), [typed_values(job) for job in grid])
        jobs = len(grid) or sweeper.get("n_trials", 1)
        # Jobs that read other data, or decode it differently, would only take one another's room.
        of_data = [key for key in sweeps if is_within(key, ["data", "experiment"]) and not is_repeat(key)]
        NoteSweep.scratch = scratch = Scratch.create() if set(of_data) <= {"data.annotations"} else None
        SweepContext(jobs, min(jobs, jobs_at_once(config)), scratch.address if scratch else None).announce()


def _grid(sweeps: list[Override]) -> list[tuple[str, ...]]:
    """Returns the swept overrides of each job, in Hydra's order."""
    if not all(
        override.is_discrete_sweep() and override.value_type != ValueType.GLOB_CHOICE_SWEEP for override in sweeps
    ):
        return []
    return list(product(*map(each_override, sweeps)))


def each_override(sweep: Override) -> list[str]:
    return [f"{sweep.get_key_element()}={text}" for text in sweep.sweep_string_iterator()]


def jobs_at_once(config: DictConfig) -> int:
    """Returns how many jobs the launcher runs side by side on this machine."""
    launcher = config.hydra.launcher
    if launcher._target_.endswith(".LocalLauncher"):  # submitit's, which starts them all
        return 2**16
    count = launcher.get("n_jobs", 1)  # joblib's, where -1 is one for each core
    return count if count > 0 else max(machine.cores() + 1 + count, 1)


def report_sweep(folder: Path) -> None:
    from pipeline.reporting.report import write_report
    from pipeline.reporting.sweep import SweepResults

    if not Run.all_under(folder) or Run(folder).exists():
        return
    results = SweepResults(folder)
    with console():
        try:
            log.info(f"\nReport: {write_report(folder, results)}")
        except UserError as error:  # which must not hide how the jobs ended
            log.warning(str(error))
        log.info(f"\n{results.text()}")
