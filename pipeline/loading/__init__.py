"""From a plan to a batch: read (through the cache), collate, and hand over to the main process."""

from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache import Cache
from pipeline.loading.collate import Collate, Draw, Drawn, Stack
from pipeline.loading.crops import BatchCrop, Box, CenterCrop, ClipCrop, Crop
from pipeline.loading.fields import Field, Pixels, Request
from pipeline.loading.loader import Loader, Worker
from pipeline.loading.persistent_shared import PersistentShared
from pipeline.loading.respawn import Respawn
from pipeline.loading.sampler_driven import SamplerDriven
from pipeline.loading.streaming import Streaming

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
