"""A job's settings where it goes on with a stored run, and which of a sweep's runs that is."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from pipeline.app.config import as_stored, resolved, take_from_project, typed_keys
from pipeline.app.keys import inherited_default
from pipeline.app.resolvers import going_on_with
from pipeline.runs.folder import Run
from pipeline.runs.identity import FREE_KEYS, UNSEEN_KEYS, changed_settings, flat_settings, is_within
from pipeline.runs.migrations import began_earlier, keep_earlier_defaults
from pipeline.runs.variables import changed_variables
from pipeline.seeding import derive


def job_values(
    config: DictConfig, earlier: Run | None, overrides: Sequence[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Resolves a job's config. Also returns a sentence for each way in which it departs from what was composed."""
    notes = []
    if overrides and not (earlier and began_earlier(earlier)):
        config = copy.deepcopy(config)
        if groups := take_from_project(config, overrides):
            notes.append(f"The experiment chooses no {' or '.join(groups)}, so it takes the project's.")
    with going_on_with(earlier):
        values = resolved(config)
    return values, notes + as_begun(values, earlier, typed_keys(overrides))


def as_begun(values: dict[str, Any], earlier: Run | None, typed: Collection[str] = ()) -> list[str]:
    """Gives the values the defaults that an earlier release began the run with. Says so, if there are any."""
    if not earlier or not began_earlier(earlier):
        return []
    kept = keep_earlier_defaults(values, earlier.read_config(), typed, inherited_default)
    return [f"The run keeps the defaults that it began with: {' '.join(kept)}"] if kept else []


def folder_in_sweep(
    config: DictConfig, overrides: Sequence[str], sweep: Path, numbered: Path, swept: Collection[str]
) -> Path:
    """Finds the folder of a job that resumes. It is that of the sweep's run with the same settings, or a new one.

    `numbered` is the one that Hydra would take, which another list of values gives to another job.
    """
    numbers = {key: OmegaConf.select(config, key, throw_on_resolution_failure=False) for key in typed_keys(overrides)}
    numbers = {key: value for key, value in numbers.items() if isinstance(value, int | float)}

    def matters(key: str) -> bool:
        return is_within(key, swept) or not is_within(key, (*FREE_KEYS, *UNSEEN_KEYS))

    found = []
    for run in filter(Run.has_begun, Run.all_under(sweep)):
        stored = run.read_config()
        flat = flat_settings(stored)
        if any(flat.get(key, value) != value for key, value in numbers.items() if matters(key)):
            continue  # which saves resolving the config for every run of the sweep
        asked = as_stored(job_values(config, run, overrides)[0])
        changed = changed_settings(stored, asked)
        if not any(map(matters, changed)) and not changed_variables(run, asked):
            found.append((len(changed), run.folder != numbered, run.folder))
    if found:
        return min(found)[2]
    folder = numbered
    while Run(folder).has_begun():
        folder = numbered.with_name(f"{numbered.name}-{derive(folder.name, *overrides) % 16**4:04x}")
    return folder
