"""What makes two jobs the same run: the settings that decide the batches and the weights' shapes."""

from typing import Any

from pipeline.moved import present_target
from pipeline.settings import Settings

ROOT_KEYS = ("seed", "batch_size", "drop_last", "steps_per_epoch", "val_steps_per_epoch")
UNRECORDED: dict[str, Any] = {
    "fields": [],
    "augment": None,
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
}  # by earlier releases


def fixed_settings(job: Settings, values: dict[str, Any]) -> dict[str, Any]:
    """The keys that may not change when a run is resumed, with their values."""
    parts = dict(job)
    fixed = {key: parts[key] for key in ROOT_KEYS}
    for group in ("sampler", "clip", "model", "collate"):
        fixed |= _keys(group, parts[group], values[group])
    # Its `flip` and `scale` show in the collate function's keys.
    fixed["augment"] = (
        parts["augment"].model_dump(mode="json", exclude={"flip", "scale"}) if parts["augment"].is_on else None
    )
    for name, field in parts["fields"].items():
        fixed |= _keys(f"fields.{name}", field, values["fields"][name])
    fixed["fields"] = sorted(parts["fields"])
    for group in ("task", "optimizer"):
        fixed[f"{group}._target_"] = values[group]["_target_"]
    return fixed | {f"data.{key}": value for key, value in parts["data"].fixed().items()}


def _keys(prefix: str, settings: Settings, given: dict[str, Any]) -> dict[str, Any]:
    defaults = {key: value for key, value in settings if isinstance(value, int | float | str | None)}
    keys = defaults | given  # a YAML file need not name every key
    return {f"{prefix}.{key}": value for key, value in keys.items() if key not in settings.free_on_resume}


def settings_differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A key that only one side has belongs to another choice, which its `_target_` shows, or to a later release."""
    before = UNRECORDED | before
    changed = [key for key in before if key in now and _as_named_now(key, before[key]) != _as_named_now(key, now[key])]
    return [f"{key.removesuffix('._target_')} was {before[key]}, and is now {now[key]}" for key in changed]


def _as_named_now(key: str, value: Any) -> Any:
    """A class that has moved is still the same class."""
    if isinstance(value, dict):
        return {name: _as_named_now(name, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_as_named_now("", each) for each in value]
    return present_target(str(value)) if key.endswith("_target_") else value
