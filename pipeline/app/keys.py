"""Finds which keys of the config are paths, plain text or secrets, from the annotations of each choice's class."""

import inspect
import os
import pkgutil
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from omegaconf import DictConfig, OmegaConf
from pydantic import SecretStr, TypeAdapter, ValidationError

from pipeline.app.project import make_importable, read_choices
from pipeline.catalog.tables.own_rows import module_of
from pipeline.common.secrets import MIN_SECRET_LENGTH, SECRET_NAME, keep_secret
from pipeline.runs.migrations import present_target
from pipeline.settings import Settings
from pipeline.storage.base import StoredPath


def import_target(name: str) -> Any:
    """Imports a `_target_`.

    If the target's module fails to import another module, this raises that error, whereas `pkgutil.resolve_name` would
    report a missing attribute.
    """
    name = present_target(str(name))
    if not name.startswith("pipeline."):
        make_importable()
    module = name.rpartition(".")[0]
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        import_module(module)
        raise


def targets(node: Any) -> Iterator[str]:
    """Yields every `_target_` in a config's plain values."""
    if isinstance(node, dict) and "_target_" in node:
        yield str(node["_target_"])
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from targets(child)


def named_modules(values: dict[str, Any]) -> list[str]:
    """Returns the modules of a config's `_target_` classes, and the module of its `data.rows` function."""
    rows = values["data"].get("rows")
    return [*(name.rpartition(".")[0] for name in targets(values)), *([module_of(rows)] if ":" in str(rows) else [])]


def settings_class(node: Any) -> type[Settings] | None:
    try:
        target = import_target(node["_target_"])
    except (ImportError, AttributeError, ValueError, KeyError, TypeError):  # building the job says what is wrong
        return None
    return target if isinstance(target, type) and issubclass(target, Settings) else None


def make_paths_absolute(node: Any) -> None:
    """Rewrites every path in a config's plain values, as the class that takes it would."""
    if kind := settings_class(node):
        for key, field in kind.model_fields.items():
            if isinstance(node.get(key), str | list) and Path in _types(field.annotation):
                adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
                try:
                    node[key] = adapter.dump_python(adapter.validate_python(node[key]), mode="json")
                except ValidationError:
                    continue
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        make_paths_absolute(child)


def inherited_default(node: dict[str, Any], key: str) -> Any:
    """Returns the key's default in the node's class if one of Clipline's classes declares the key, or else None."""
    kind = settings_class(node)
    return kind.model_fields[key].default if kind and _is_own_key(kind, key) else None


def _is_own_key(kind: type[Settings], key: str) -> bool:
    declaring = next((base for base in kind.__mro__ if key in inspect.get_annotations(base)), None)
    return key in kind.model_fields and declaring is not None and declaring.__module__.startswith("pipeline.")


def note_secrets(values: dict[str, Any], config: DictConfig) -> None:
    """Registers the texts that came from the environment and may be secret, so that no file or logger gets them.

    A variable whose name suggests a secret is hidden everywhere. Any other variable is hidden where we cannot tell what
    it is for: in a text key of a callback, or of a class that is not ours. Paths and numbers are stored as they are, so
    that a run can be opened anywhere.
    """
    named = set(re.findall(r"oc\.env:\s*(\w+)", str(OmegaConf.to_container(config))))
    used = {name: os.environ[name] for name in named if os.environ.get(name)}
    # With key=$TOKEN the shell pastes in the value itself, so we also look for the values of secret variables.
    pasted = {value: name for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= 8}

    def look(node: Any, raw: Any, key: str, is_unknown: bool, in_callback: bool) -> None:
        if isinstance(node, dict):
            kind = settings_class(node)
            for name, child in node.items():
                unknown = _is_unknown_text(kind, name, in_callback) if kind else is_unknown or "_target_" in node
                child_raw = raw.get(name) if isinstance(raw, dict) else raw
                look(child, child_raw, str(name), unknown, in_callback or name == "callbacks")
        elif isinstance(node, list):
            for child in node:
                look(child, raw, key, is_unknown, in_callback)
        elif isinstance(node, str) and key != "_target_":
            is_secret = is_unknown or SECRET_NAME.search(key)
            # A variable may also arrive through a reference to another key. Short values would match by chance.
            possible = [
                name for name in used if name in str(raw) or ("${" in str(raw) and len(used[name]) >= MIN_SECRET_LENGTH)
            ]
            inside = {name: used[name] for name in possible if used[name] in node}
            if secrets := {name: value for name, value in inside.items() if is_secret or SECRET_NAME.search(name)}:
                keep_secret(node, secrets)
            elif node in pasted and not os.path.exists(node):
                keep_secret(node, {pasted[node]: node})

    look(values, OmegaConf.to_container(config), "", False, False)


def _is_unknown_text(kind: type[Settings], key: str, in_callback: bool) -> bool:
    types = _types(kind.model_fields[key].annotation) if key in kind.model_fields else set()
    is_text = bool(types & {str, dict, Any, SecretStr}) and Path not in types
    return is_text and (in_callback or not _is_own_key(kind, key))


def text_keys(group: str) -> dict[str, bool]:
    """Returns the keys that any choice of this group takes as text, and for each whether it also takes a list."""
    keys: dict[str, bool] = {}
    for node in read_choices(group).values():
        # In a group such as `callbacks`, each choice stands under its own name.
        for prefix, part in [(group, node), *((f"{group}.{name}", child) for name, child in node.items())]:
            if kind := settings_class(part):
                keys |= dict(_text_fields(kind, prefix))
    return keys


def _text_fields(kind: type[Settings], prefix: str) -> Iterator[tuple[str, bool]]:
    for key, field in kind.model_fields.items():
        types = _types(field.annotation) - {NoneType}
        if types and types - {list, tuple, StoredPath} <= {str, Path} and types & {str, Path}:
            yield f"{prefix}.{key}", bool(types & {list, tuple})
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _text_fields(field.annotation, f"{prefix}.{key}")


def _types(annotation: Any) -> set[Any]:
    """Returns the types in an annotation, such as {list, str, NoneType} for an optional list of texts."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is None:
        return {annotation} if isinstance(annotation, type) else set()
    inner = arguments[:1] if origin is Annotated else arguments
    return ({origin} if origin not in (Annotated, Union, UnionType) else set()).union(*map(_types, inner))
