"""Clipline: what a batch holds is a pure function of the configuration and the step number.

Names load on first use, so that `pipeline.Video` costs neither torch nor Hydra.
"""

from typing import TYPE_CHECKING

from pipeline.exports import lazy

if TYPE_CHECKING:
    from pipeline.app.api import open_batches, train
    from pipeline.app.config import compose
    from pipeline.app.data_loader import DataLoader
    from pipeline.app.loaded import load
    from pipeline.errors import BadFile, MappingError, UserError
    from pipeline.loading import Batch
    from pipeline.plans import Receipt
    from pipeline.video import Video

__all__ = [
    "BadFile",
    "Batch",
    "DataLoader",
    "MappingError",
    "Receipt",
    "UserError",
    "Video",
    "compose",
    "load",
    "open_batches",
    "train",
]

__getattr__ = lazy(
    __name__,
    errors="BadFile MappingError UserError",
    loading="Batch",
    plans="Receipt",
    video="Video",
    **{"app.api": "open_batches train", "app.config": "compose", "app.data_loader": "DataLoader", "app.loaded": "load"},
)
