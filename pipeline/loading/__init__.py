"""From a plan to a batch: read (through the cache), collate, and hand over to the main process."""

from pipeline.exports import lazy
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache import Cache
from pipeline.loading.collate import Collate, Draw, Drawn, Stack
from pipeline.loading.crops import BatchCrop, Box, CenterCrop, ClipCrop, Crop
from pipeline.loading.fields import Field, Pixels, Request
from pipeline.loading.loader import Loader, Worker
from pipeline.loading.sampler_driven import SamplerDriven

__getattr__ = lazy(__name__, persistent_shared="PersistentShared", respawn="Respawn", streaming="Streaming")

__all__ = [
    "Batch",
    "BatchBuilder",
    "BatchCrop",
    "Box",
    "Cache",
    "CenterCrop",
    "ClipCrop",
    "Collate",
    "Crop",
    "Draw",
    "Drawn",
    "Field",
    "Loader",
    "PersistentShared",
    "Pixels",
    "Request",
    "Respawn",
    "SamplerDriven",
    "Stack",
    "Streaming",
    "Worker",
]
