"""The OmegaConf resolvers that YAML files can use.

`${published:KEY}` is a value that the makers of `model.name` published with it, such as `expects.size`. The `published`
method of the model's class looks it up. A job that continues an earlier run of the same model takes that run's values,
so it needs neither the hub nor the model's original folder.

`${suited_rate:}` is the default learning rate of AdamW for this model and task.

`${safe_to_flip:}` is true where a mirrored clip is known to keep its labels, or the task has none.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from pipeline.app.keys import import_target, settings_class
from pipeline.common.secrets import hidden
from pipeline.errors import UserError
from pipeline.runs.folder import Run
from pipeline.runs.migrations import present_target

USUAL_RATE, FINE_TUNING_RATE = 0.003, 0.0001
_earlier: ContextVar[Run | None] = ContextVar("earlier", default=None)


@contextmanager
def going_on_with(run: Run | None) -> Iterator[None]:
    """Tells the resolvers which run a job resumes."""
    token = _earlier.set(run)
    try:
        yield
    finally:
        _earlier.reset(token)


def _published(key: str, *, _root_: DictConfig) -> Any:
    target = _root_.model._target_
    name = str(_root_.model.name)
    try:
        values = _of_earlier_run(_root_, target, name) or _ask(target, name, os.getcwd())
    except UserError as error:
        raise InterpolationResolutionError(str(error)) from None  # any other kind would be named in the message
    if key == "expects.whole_frame":  # a run of an earlier release lacks this key
        return values["expects"].get("whole_frame", False)
    for part in key.split("."):
        values = values[part]
    return values


@cache
def _ask(target: str, name: str, working_folder: str) -> dict[str, Any]:
    """Looks up a model's published values. They are cached by working folder, as the name may be a relative path."""
    return import_target(target).published(name)


def _of_earlier_run(config: DictConfig, target: str, name: str) -> Any:
    for saved in _saved_configs(config, config.model.get("weights")):
        model = saved.get("model", {})
        if (present_target(str(model.get("_target_"))), str(model.get("name"))) == (
            present_target(target),
            hidden(name),
        ):
            return model
    return None


def _suited_rate(*, _root_: DictConfig) -> float:
    model: Any = settings_class(_root_.get("model"))
    task: Any = settings_class(_root_.get("task"))
    if not model or not task or "*" in (_root_.model.get("freeze") or ()):  # a head alone learns at any rate
        return USUAL_RATE
    keys = {key: _root_.model[key] for key in ("pretrained", "weights") if key in _root_.model}
    if model.model_construct(**keys).is_pretrained:
        return FINE_TUNING_RATE
    return (model.takes_video is not False and task.rate_on_video) or USUAL_RATE


def _safe_to_flip(*, _root_: DictConfig) -> bool:
    data: Any = settings_class(_root_.get("data"))
    task: Any = settings_class(_root_.get("task"))
    fields: list[Any] = list(map(settings_class, _root_.get("fields", {}).values()))
    if not data or not task or _root_.data.get("streams") or any(field and field.forbids_flip for field in fields):
        return False  # numbers beside the video are never mirrored
    is_generated = not OmegaConf.is_missing(_root_.data, "root") and _root_.data.get("root") is None
    return task.learns_from_pixels or data.flips_keep_labels or (is_generated and data.generates_flippable)


def _saved_configs(config: DictConfig, *others: Any) -> Iterator[dict[str, Any]]:
    """Yields the stored config of the run that this job resumes, and then those of the runs in `others`."""
    for given in filter(None, [_earlier.get(), config.get("resume"), *others]):
        path = Path(str(given)).expanduser()
        run = Run(path.parent.parent if path.is_file() else path)  # a file is one of the run's checkpoints
        if run.config.is_file():
            yield run.read_config()


OmegaConf.register_new_resolver("suited_rate", _suited_rate, replace=True)
OmegaConf.register_new_resolver("safe_to_flip", _safe_to_flip, replace=True)
OmegaConf.register_new_resolver("published", _published, replace=True)
