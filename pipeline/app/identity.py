"""What makes two jobs the same run: the settings that decide the batches and the weights' shapes."""

from typing import Any

from pipeline.app.job import Job

ROOT_KEYS = ("seed", "batch_size", "drop_last", "steps_per_epoch", "val_steps_per_epoch")


def fixed_settings(job: Job, values: dict[str, Any]) -> dict[str, Any]:
    """The keys that may not change when a run is resumed, with their values."""
    fixed, reader = {key: getattr(job, key) for key in ROOT_KEYS}, job.data.reader()
    for group in ("sampler", "clip", "model", "collate"):
        unnamed = {key: value for key, value in getattr(job, group) if isinstance(value, int | float | str | None)}
        keys = unnamed | values[group]  # a YAML file need not name every field
        fixed |= {f"{group}.{key}": value for key, value in keys.items() if key not in ("weights", "compile")}
    fixed |= {f"{group}._target_": values[group]["_target_"] for group in ("task", "optimizer")}
    shown = {name for name, field in type(reader).model_fields.items() if field.repr}  # as in the cache's key
    return fixed | {f"data.{key}": value for key, value in reader.model_dump(mode="json", include=shown).items()}


def settings_differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A key that only one side has belongs to another choice, which its `_target_` shows, or to a later release."""
    changed = [key for key in before if key in now and before[key] != now[key]]
    return [f"{key.removesuffix('._target_')} was {before[key]}, and is now {now[key]}" for key in changed]
