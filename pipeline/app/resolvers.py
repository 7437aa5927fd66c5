"""What YAML files may ask for.

`${published:KEY}` is what the makers of `model.name` say of it, such as `expects.size`. The model's class finds that
out, in its `published`. A job that goes on from an earlier run of the same model takes that run's values, so it needs
neither the hub nor the model's first folder.

`${as_begun:KEY,NEW,OLD}` is for a default that has changed. A new run gets NEW. A resumed one keeps its own value of
KEY, or OLD if it has none.
"""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from pipeline.app.keys import import_target
from pipeline.errors import UserError
from pipeline.moved import present_target
from pipeline.runs.folder import Run


def job_folder() -> str | None:
    """Where Hydra's present job goes. It is not resolved, because the working folder's name may hold a ${x}."""
    runtime: Any = OmegaConf.to_container(HydraConfig.get().runtime)
    return None if runtime["output_dir"] == "???" else runtime["output_dir"]


def _published(key: str, *, _root_: DictConfig) -> Any:
    target = _root_.model._target_
    name = str(_root_.model.name)
    try:
        values = _of_earlier_run(_root_, target, name) or _ask(target, name, os.getcwd())
    except UserError as error:
        raise InterpolationResolutionError(str(error)) from None  # any other kind would be named in the message
    if key == "expects.whole_frame":  # which a run of an earlier release lacks
        return values["expects"].get("whole_frame", False)
    for part in key.split("."):
        values = values[part]
    return values


@cache
def _ask(target: str, name: str, working_folder: str) -> dict[str, Any]:
    """A name may be a relative path, so the answer is kept for each working folder."""
    return import_target(target).published(name)


def _of_earlier_run(config: DictConfig, target: str, name: str) -> Any:
    for saved in _saved_configs(config, config.model.get("weights")):
        model = saved.get("model", {})
        if (present_target(str(model.get("_target_"))), str(model.get("name"))) == (present_target(target), name):
            return model
    return None


def _as_begun(key: str, new: Any, old: Any, *, _root_: DictConfig) -> Any:
    saved = next(_saved_configs(_root_), None)
    return new if saved is None else OmegaConf.select(OmegaConf.create(saved), key, default=old)


def _saved_configs(config: DictConfig, *others: Any) -> Iterator[dict[str, Any]]:
    """Of the run that this job goes on with, and then of any others."""
    own_folder = job_folder() if HydraConfig.initialized() else None
    for given in filter(None, [own_folder, config.get("resume"), *others]):
        path = Path(str(given)).expanduser()
        run = Run(path.parent.parent if path.is_file() else path)  # a file is one of the run's checkpoints
        if run.config.is_file():
            saved: Any = OmegaConf.to_container(OmegaConf.load(run.config))
            yield saved


OmegaConf.register_new_resolver("as_begun", _as_begun, replace=True)
OmegaConf.register_new_resolver("published", _published, replace=True)
