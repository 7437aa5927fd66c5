"""Clipline: what a batch holds is a pure function of the configuration and the step number.

Names load on first use, so that `pipeline.Video` costs neither torch nor Hydra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.app.api import open_batches
    from pipeline.app.config import compose
    from pipeline.errors import BadFile, MappingError, UserError
    from pipeline.loading import Batch
    from pipeline.records import Receipt
    from pipeline.video import Video

__all__ = ["BadFile", "Batch", "MappingError", "Receipt", "UserError", "Video", "compose", "open_batches"]

_MODULES = {
    **dict.fromkeys(["BadFile", "MappingError", "UserError"], "errors"),
    "Batch": "loading",
    "Receipt": "records",
    "Video": "video",
    "compose": "app.config",
    "open_batches": "app.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(f"pipeline.{_MODULES[name]}"), name)
