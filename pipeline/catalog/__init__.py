"""Which files there are, with their labels and splits: a source lists entries, and `load` makes catalogs of them."""

from pipeline.catalog.labels import Labels, ManyClasses, NoLabels, Number, OneClass
from pipeline.catalog.source import Source, Splits
from pipeline.catalog.sources import Synthetic, Videos
from pipeline.exports import lazy

__getattr__ = lazy(
    __name__, descriptors="Descriptors", netcdf="NetCDF", public="HMDB51 UCF101 Kinetics SomethingSomething"
)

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
