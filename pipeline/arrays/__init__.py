"""Arrays behind the same reader interface as video: a row is a frame."""

from pipeline.exports import lazy

__getattr__ = lazy(__name__, descriptors="DescriptorReader", netcdf="NetCDFReader")

__all__ = ["DescriptorReader", "NetCDFReader"]
