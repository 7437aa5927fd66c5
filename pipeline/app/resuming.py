"""Works out the settings of a job that resumes a stored run, and finds that run within a sweep."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from pipeline.app.config import as_stored, resolved, take_from_project
from pipeline.app.keys import inherited_default
from pipeline.app.project import own_conf
from pipeline.app.resolvers import going_on_with
from pipeline.runs.folder import Run
from pipeline.runs.identity import (
    FREE_KEYS,
    UNSEEN_KEYS,
    changed_settings,
    flat_settings,
    has_curriculum,
    has_decay,
    is_within,
    typed_keys,
)
from pipeline.runs.migrations import keep_earlier_defaults
from pipeline.runs.variables import changed_variables
from pipeline.seeding import derive


def job_values(
    config: DictConfig, earlier: Run | None, overrides: Sequence[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Resolves a job's config. Also returns a note for each way in which the values differ from the composed ones."""
    notes = []
    if own_conf() and overrides and not (earlier and earlier.began_earlier()):
        config = copy.deepcopy(config)
        if groups := take_from_project(config, overrides):
            notes.append(f"The experiment chooses no {' or '.join(groups)}, so it takes the project's.")
    with going_on_with(earlier):
        values = resolved(config)
    copies = values["data"].get("copies")
    if earlier and copies and not Path(copies).exists() and earlier.copies.exists():
        values["data"]["copies"] = str(earlier.copies.absolute())
    return values, notes + as_begun(values, earlier, typed_keys(overrides))


def as_begun(values: dict[str, Any], earlier: Run | None, typed: Collection[str] = ()) -> list[str]:
    """Restores the defaults with which an earlier release began the run. Returns a note that lists them, if any."""
    if not earlier or not earlier.began_earlier():
        return []
    kept = keep_earlier_defaults(values, earlier.read_config(), typed, inherited_default)
    return [f"The run keeps the defaults that it began with: {' '.join(kept)}"] if kept else []


def folder_in_sweep(
    config: DictConfig, overrides: Sequence[str], sweep: Path, numbered: Path, swept: Collection[str]
) -> Path:
    """Returns the folder for a resuming job: that of the sweep's run with the same settings, or else a new one.

    `numbered` is the folder that Hydra would use. If the sweep's list of values has changed, that folder may belong to
    another job.
    """
    numbers = {key: OmegaConf.select(config, key, throw_on_resolution_failure=False) for key in typed_keys(overrides)}
    numbers = {key: value for key, value in numbers.items() if isinstance(value, int | float)}

    def matters(key: str) -> bool:
        return is_within(key, swept) or not is_within(key, (*FREE_KEYS, *UNSEEN_KEYS))

    matches = []
    for run in filter(Run.has_begun, Run.all_under(sweep)):
        stored = run.read_config()
        flat = flat_settings(stored)
        if any(flat.get(key, value) != value for key, value in numbers.items() if matters(key)):
            continue  # which saves resolving the config for every run of the sweep
        asked = as_stored(job_values(config, run, overrides)[0])
        changed = changed_settings(stored, asked)
        # More epochs continue a run only if that gives what a new run would, which a decay or a curriculum does not.
        before, now = changed.get("epochs", (0, 0))
        follows_length = has_curriculum(stored) or (has_decay(stored) and not run.began_earlier())
        is_other_length = now < before or (now > before and follows_length)
        if not any(map(matters, changed)) and not is_other_length and not changed_variables(run, asked):
            matches.append((len(changed), run.folder != numbered, run.folder))
    if matches:
        return min(matches)[2]
    folder = numbered
    while Run(folder).has_begun():
        folder = numbered.with_name(f"{numbered.name}-{derive(folder.name, *overrides) % 16**4:04x}")
    return folder
