"""Arrays behind the same reader interface as video: a row is a frame."""

from pipeline.arrays.descriptors import DescriptorReader
from pipeline.arrays.netcdf import NetCDFReader

__all__ = ["DescriptorReader", "NetCDFReader"]
