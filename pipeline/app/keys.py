"""Which keys of the config are paths or plain text. The annotations of each choice's own class say so."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from pipeline.app.project import make_importable, read_choices
from pipeline.catalog.tables.own_rows import module_of
from pipeline.settings import Settings
from pipeline.storage.base import StoredPath


def import_target(name: str) -> Any:
    """`pkgutil.resolve_name` would blame a missing attribute where the target's module fails to import another."""
    make_importable()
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
