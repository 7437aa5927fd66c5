"""Which files there are, with their labels and splits: a source lists entries, and `load` makes catalogs of them."""

from pipeline.catalog.labels import Labels, ManyClasses, NoLabels, Number, OneClass
from pipeline.catalog.public import HMDB51, UCF101, Kinetics, SomethingSomething
from pipeline.catalog.source import Source, Splits
from pipeline.catalog.sources import Descriptors, NetCDF, Synthetic, Videos

__all__ = [
    "HMDB51",
    "UCF101",
    "Descriptors",
    "Kinetics",
    "Labels",
    "ManyClasses",
    "NetCDF",
    "NoLabels",
    "Number",
    "OneClass",
    "SomethingSomething",
    "Source",
    "Splits",
    "Synthetic",
    "Videos",
]
