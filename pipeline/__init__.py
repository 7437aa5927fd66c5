"""Clipline: what a batch holds is a pure function of the configuration and the step number.

Names load on first use, so that `pipeline.Video` costs neither torch nor Hydra.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.app.api import open_batches, train
    from pipeline.app.config import compose
    from pipeline.app.contract import check_contract
    from pipeline.app.data_loader import DataLoader
    from pipeline.app.loaded import load
    from pipeline.errors import BadFile, MappingError, UserError
    from pipeline.loading.batch import Batch
    from pipeline.plans import Receipt
    from pipeline.video.reader import Video

__all__ = [
    "BadFile",
    "Batch",
    "DataLoader",
    "MappingError",
    "Receipt",
    "UserError",
    "Video",
    "check_contract",
    "compose",
    "load",
    "open_batches",
    "train",
]

_HOMES = {
    **dict.fromkeys(["BadFile", "MappingError", "UserError"], "errors"),
    **dict.fromkeys(["open_batches", "train"], "app.api"),
    "Batch": "loading.batch",
    "DataLoader": "app.data_loader",
    "Receipt": "plans",
    "Video": "video.reader",
    "check_contract": "app.contract",
    "compose": "app.config",
    "load": "app.loaded",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return pkgutil.resolve_name(f"pipeline.{_HOMES[name]}:{name}")
