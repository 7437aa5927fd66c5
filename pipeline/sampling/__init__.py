"""Which frames of which items each step holds. NumPy only, and no file is opened."""

from pipeline.exports import lazy
from pipeline.sampling.clips import Clip, Dense, Segments, Variable
from pipeline.sampling.samplers import Balanced, PerVideo, Pool, Sampler, Views
from pipeline.sampling.schedule import Schedule

__getattr__ = lazy(__name__, windows="AllWindows Stream")

__all__ = [
    "AllWindows",
    "Balanced",
    "Clip",
    "Dense",
    "PerVideo",
    "Pool",
    "Sampler",
    "Schedule",
    "Segments",
    "Stream",
    "Variable",
    "Views",
]
