"""Which keys of the config are paths or plain text. The annotations of each choice's own class say so."""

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
from pipeline.common.secrets import SECRET_NAME, SHORTEST, keep_secret
from pipeline.runs.moved_targets import present_target
from pipeline.settings import Settings
from pipeline.storage.base import StoredPath


def import_target(name: str) -> Any:
    """`pkgutil.resolve_name` would blame a missing attribute where the target's module fails to import another."""
    make_importable()
    name = present_target(str(name))
    module = name.rpartition(".")[0]
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        import_module(module)
        raise


def targets(node: Any) -> Iterator[str]:
    """Every `_target_` in a config's plain values."""
    if isinstance(node, dict) and "_target_" in node:
        yield str(node["_target_"])
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from targets(child)


def named_modules(values: dict[str, Any]) -> list[str]:
    """The modules that a config takes classes from, and that of its `data.rows`."""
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
    """The default that the node's class gets from one of Clipline's for this key, or None."""
    kind = settings_class(node)
    return kind.model_fields[key].default if kind and _is_own_key(kind, key) else None


def _is_own_key(kind: type[Settings], key: str) -> bool:
    declaring = next((base for base in kind.__mro__ if key in inspect.get_annotations(base)), None)
    return key in kind.model_fields and declaring is not None and declaring.__module__.startswith("pipeline.")


def note_secrets(values: dict[str, Any], config: DictConfig) -> None:
    """Finds the texts that came from the environment and may be secret, so that no file or logger gets them.

    A variable whose name says so is secret anywhere. Any other is secret where we cannot tell what it is for: as a text
    of a callback, or of a class that is not ours. Paths and numbers are stored, so that a run opens anywhere.
    """
    named = set(re.findall(r"oc\.env:\s*(\w+)", str(OmegaConf.to_container(config))))
    used = {name: os.environ[name] for name in named if os.environ.get(name)}
    # A shell puts the value itself into the command.
    pasted = {value: name for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= 8}

    def look(node: Any, raw: Any, key: str, is_unknown: bool, in_callback: bool) -> None:
        if isinstance(node, dict):
            kind = settings_class(node)
            for name, child in node.items():
                unknown = _is_unknown_text(kind, name, in_callback) if kind else is_unknown or "_target_" in node
                own_raw = raw.get(name) if isinstance(raw, dict) else raw
                look(child, own_raw, str(name), unknown, in_callback or name == "callbacks")
        elif isinstance(node, list):
            for child in node:
                look(child, raw, key, is_unknown, in_callback)
        elif isinstance(node, str) and key != "_target_":
            is_secret = is_unknown or SECRET_NAME.search(key)
            # It may have come through another key. A short value, though, is within the text by chance.
            possible = [name for name in used if name in str(raw) or ("${" in str(raw) and len(used[name]) >= SHORTEST)]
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
    """The keys that any choice of this group takes as text, each with whether it takes a list of texts too."""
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
    """{list, str, NoneType} for `list[str] | None`."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is None:
        return {annotation} if isinstance(annotation, type) else set()
    inner = arguments[:1] if origin is Annotated else arguments
    return ({origin} if origin not in (Annotated, Union, UnionType) else set()).union(*map(_types, inner))
