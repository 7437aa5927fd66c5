"""Names that a package offers without importing them first, so that a fork may delete the modules behind them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy(package: str | None, **names: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. `public="HMDB51 UCF101"` offers those two names of the package's module `public`."""
    modules = {name: module for module, offered in names.items() for name in offered.split()}

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find
