"""Catalogs and settings as plain JSON, with their tables and arrays apart.

Unlike a pickle, it can name only Clipline's own data.
`Entry("a.mp4", ...)` becomes `{"record": ["pipeline.records:Entry", ["a.mp4", ...]]}`.
"""

import math
import pkgutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pipeline.common import arrow
from pipeline.settings import Settings

COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
Data: TypeAlias = np.ndarray | arrow.Table  # what is stored beside the JSON
DATA_MODULES = ("pipeline.errors", "pipeline.records", "pipeline.catalog.", "pipeline.domains.")


class NotPlain(TypeError):
    """The value cannot be saved. It may be a class of the user's, or a bucket."""


def to_plain(value: Any, put: Callable[[Data], Any]) -> Any:
    """Converts a value to plain JSON types. `put` stores each table or array, and returns a reference to it."""

    def plain(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind is list:
            return list(map(plain, value))
        if kind is dict:
            return {"dict": [[plain(key), plain(part)] for key, part in value.items()]}
        if kind in COLLECTIONS.values():
            return {kind.__name__: list(map(plain, value))}
        if kind is arrow.Table or (kind is np.ndarray and value.dtype.kind in "biuf"):
            return {"data": put(value)}
        if isinstance(value, np.generic):
            return plain(value.item())
        if isinstance(value, Path):
            return {"path": str(value)}
        if not _is_ours(kind):
            raise NotPlain(kind)
        name = f"{kind.__module__}:{kind.__qualname__}"
        if isinstance(value, tuple):
            return {"record": [name, plain(list(value))]}
        if isinstance(value, Settings):
            keys = {key: getattr(value, key) for key, field in kind.model_fields.items() if not field.exclude}
            return {"settings": [name, plain(keys)]}
        return {"object": [name, plain(value.__getstate__() or {})]}

    return plain(value)


def from_plain(value: Any, get: Callable[[Any], Data]) -> Any:
    """Undoes `to_plain`. `get` is given what `put` returned."""

    def made(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(made, value))
        if not isinstance(value, dict):
            return value
        [(form, content)] = value.items()
        if form in makers:
            return makers[form](made(content))
        kind, parts = _named(content[0]), made(content[1])
        if form == "record":
            return tuple.__new__(kind, parts)
        if form == "settings":
            return kind.model_construct(**parts)
        instance = object.__new__(kind)
        getattr(instance, "__setstate__", vars(instance).update)(parts)
        return instance

    makers = {"float": float, "dict": dict, "data": get, "path": Path, **COLLECTIONS}
    return made(value)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("pipeline." if issubclass(kind, Settings) else DATA_MODULES)


@cache
def _named(name: str) -> Any:
    kind = pkgutil.resolve_name(name) if name.startswith("pipeline.") and "__" not in name else None
    if not isinstance(kind, type) or not _is_ours(kind):
        raise NotPlain(name)
    return kind
