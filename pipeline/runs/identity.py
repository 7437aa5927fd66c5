"""Decides whether two jobs are the same run, by the settings that determine the batches and the weights' shapes."""

from collections.abc import Iterable
from typing import Any

from pipeline.common.secrets import REFERENCE, SECRET_NAME, hidden, revealed
from pipeline.runs.migrations import LATER_GROUPS, with_present_targets
from pipeline.settings import Settings

ROOT_KEYS = ("seed", "batch_size", "drop_last", "steps_per_epoch", "val_steps_per_epoch")
# Keys that change neither a batch nor a score, or only say where the data is. A group's name covers all of its keys.
FREE_KEYS = (
    *("loader", "cache", "checkpoint_every", "accumulate", "device", "tensorboard", "allow_log_gaps", "study"),
    *("epochs", "parallel"),
)
UNSEEN_KEYS = (
    *("resume", "model.compile", "data.root", "data.roots", "data.annotations", "data.max_bad_fraction"),
    *("data.timeout", "data.fetch_mb", "data.index_dir", "data.index_workers", "data.save_catalog_from"),
    "continue_from",
)
# Jobs of a sweep that differ only in these keys are runs of one setting, unless such a key is swept.
NO_EFFECT_KEYS = (
    *(
        key
        for key in (*FREE_KEYS, *UNSEEN_KEYS)
        if key not in ("epochs", "data.root", "data.roots", "data.annotations")
    ),
    *("callbacks.tensorboard", "callbacks.wandb", "callbacks.mlflow", "callbacks.pruning"),
)
SPLIT_KEYS = ("val_fraction", "split_seed", "fold", "group_pattern")
UNRECORDED: dict[str, Any] = {
    "fields": [],
    "augment": None,
    "curriculum": None,
    "method._target_": LATER_GROUPS["method"]["_target_"],
    "model.init_kwargs": None,
    "data.pixels": "rgb",
    "data.bit_depth": 16,
    "model.extra_inputs": [],
    "sampler.block": None,
    "sampler.weighted": False,
    "sampler.column": None,
    "sampler.balance": False,
    "sampler.clips_together": 1,
    "clip.lengths": None,
    "clip.snap": None,
    "collate.whole_frame": False,
}  # the values to assume where a run of an earlier release did not record these keys


def fixed_settings(job: Settings, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys that may not change when a run is resumed, with their values."""
    parts = dict(job)
    fixed = {key: parts[key] for key in ROOT_KEYS}
    for group in ("sampler", "clip", "model", "collate"):
        fixed |= _keys(group, parts[group], values[group])
    # The `flip` and `scale` of `augment` are already covered by the collate function's keys.
    fixed["augment"] = (
        parts["augment"].model_dump(mode="json", exclude={"flip", "scale"}) if parts["augment"].is_on else None
    )
    for name, field in parts["fields"].items():
        fixed |= _keys(f"fields.{name}", field, values["fields"][name])
    fixed["fields"] = sorted(parts["fields"])
    values = LATER_GROUPS | values
    for group in ("task", "optimizer", "method"):
        fixed[f"{group}._target_"] = values[group]["_target_"]
    # A curriculum's phases are shares of the run, so it also fixes the run's length.
    curriculum = parts["curriculum"].model_dump(mode="json") | {"epochs": parts["epochs"]}
    fixed["curriculum"] = curriculum if has_curriculum(values) else None
    return hidden(fixed | {f"data.{key}": value for key, value in parts["data"].fixed().items()})


def _keys(prefix: str, settings: Settings, given: dict[str, Any]) -> dict[str, Any]:
    defaults = {key: value for key, value in settings if isinstance(value, int | float | str | None)}
    keys = defaults | given  # a YAML file need not name every key
    return {f"{prefix}.{key}": value for key, value in keys.items() if key not in settings.free_on_resume}


def settings_differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Describes each fixed setting that has changed.

    It ignores a key that only one side has. Such a key is from a later release, or from another choice, which shows as
    a changed `_target_`.
    """
    before = UNRECORDED | with_present_targets(before)
    if "whole_frame" in now.get("model.expects", ()) and "model.expects" in before:
        before["model.expects"] = {"whole_frame": False} | before["model.expects"]
    changed = [key for key in before if key in now and _differ(before[key], now[key])]
    return [f"{key.removesuffix('._target_')} was {before[key]}, and is now {now[key]}" for key in changed]


def changed_settings(before: dict[str, Any], now: dict[str, Any]) -> dict[str, list[Any]]:
    """Compares two stored configs. Returns each dotted key that differs, with both of its values."""
    before, now = (flat_settings(with_present_targets(LATER_GROUPS | config)) for config in (before, now))
    keys = [key for key in before | now if (key in before and key in now) or key.endswith("._target_")]
    pairs = {key: [before.get(key), now.get(key)] for key in keys}
    return {key: pair for key, pair in pairs.items() if _differ(*pair)}


def _differ(before: Any, now: Any) -> bool:
    """Returns whether a setting has changed.

    A value that is now hidden behind a variable may have been stored in plain text before. It is then compared with the
    variable's value, unless it is a secret, which counts as unchanged.
    """
    variables = REFERENCE.findall(str(now))
    if variables and not REFERENCE.search(str(before)):
        return not any(map(SECRET_NAME.search, variables)) and before != revealed(now)
    return bool(before != now)


def flat_settings(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flattens a nested config to keys such as "clip.frames"."""
    keys: dict[str, Any] = {}
    for key, value in config.items():
        keys |= flat_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return keys


def typed_keys(overrides: Iterable[str]) -> dict[str, str]:
    """Returns the text that the command line gives for each key."""
    return dict(override.lstrip("+").partition("=")[::2] for override in overrides)


def is_within(key: str, keys: Iterable[str]) -> bool:
    """Returns whether a dotted key is one of `keys`, or is nested below one."""
    return any(key == other or key.startswith(f"{other}.") for other in keys)


def has_decay(config: dict[str, Any]) -> bool:
    """Returns whether a stored config's learning rate depends on the length of the run."""
    return config.get("optimizer", {}).get("decay", "constant") != "constant"


def has_curriculum(config: dict[str, Any]) -> bool:
    return bool((LATER_GROUPS | config)["curriculum"] != LATER_GROUPS["curriculum"])


def is_repeat(key: str, over: Iterable[str] = ()) -> bool:
    """Returns whether runs that differ in this key are repeats of one setting. `over` is `study.over`."""
    is_of_the_split = key.startswith("data.") and key.endswith((".fold", ".split_seed"))
    return key == "seed" or is_of_the_split or is_within(key, over)


def describe_training_changes(changes: dict[str, list[Any]]) -> str:
    """Describes the changes that affect what is learnt. It omits the data's keys, whose effect shows in the items."""
    return ", ".join(
        f"{key.removesuffix('._target_')} from {was} to {now}"
        for key, (was, now) in changes.items()
        if not is_within(key, (*FREE_KEYS, *UNSEEN_KEYS, "data"))
    )
