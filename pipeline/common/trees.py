"""Works on nested dicts and lists, such as a checkpoint."""

import copy
from collections.abc import Callable, Mapping
from typing import Any


def mapped(change: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] = lambda node: False) -> Any:
    """Returns a copy of the tree in which `change` has replaced every leaf."""
    if type(tree) in (list, tuple):
        return type(tree)(mapped(change, child, is_leaf) for child in tree)
    if not isinstance(tree, dict) or is_leaf(tree):
        return change(tree)
    changed = copy.copy(tree)  # which keeps the attributes of a network's state dict
    for key, child in tree.items():
        changed[key] = mapped(change, child, is_leaf)
    return changed


def updated(state: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Works like `state | values`, but keeps the attributes of a network's state dict."""
    changed = copy.copy(state)
    changed.update(values)
    return changed
