import fcntl
import logging
import os
import resource
from contextlib import contextmanager, suppress
from unittest.mock import patch

import netCDF4
import numpy as np
import pytest
import torch

from pipeline import UserError
from pipeline.arrays.descriptors import DescriptorReader
from pipeline.arrays.netcdf import NetCDFReader
from pipeline.catalog.sources.netcdf import NetCDF
from pipeline.common.processes import parallel_map
from pipeline.errors import BadFile, TransientError
from pipeline.reporting.dataset import describe_dataset
from tests.helpers import write_rows


@contextmanager
def spare_descriptors(count):
    before, held = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        with suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(held.pop())
        yield
    finally:
        for number in held:
            os.close(number)
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_locked_file_is_neither_stored_nor_read_as_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.arrays.netcdf_files.LOCK_WAITS", [0])
    source = NetCDF(root=write_rows(tmp_path / "rows", [5]), variable="x", val_fraction=0)
    with open(path := tmp_path / "rows/00.nc") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)  # as HDF5 does
        with pytest.raises(TransientError, match=r"00\.nc is locked"):
            source.load()
        fcntl.flock(writer, fcntl.LOCK_UN)
        index = source.load()["train"].stored(0).index
        fcntl.flock(writer, fcntl.LOCK_EX)
        with pytest.raises(TransientError, match="locked"):
            source.reader().read(path, index, np.array([3]))
        monkeypatch.setattr("time.sleep", lambda seconds: fcntl.flock(writer, fcntl.LOCK_UN))
        assert source.reader().read(path, index, np.array([3])).data.tolist() == [[0, 3]]


def test_damage_is_still_damage(tmp_path):
    path = write_rows(tmp_path / "rows", [5]) / "00.nc"
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(BadFile, match="not readable as NetCDF"):
        NetCDFReader(variable="x").index(path)


@pytest.mark.parametrize("name", ["00.nc", "a.npy", "a.pt"])
def test_a_lack_of_descriptors_or_memory_is_passing_trouble(tmp_path, name):
    write_rows(tmp_path, [5])
    np.save("a.npy", np.zeros((5, 2)))
    torch.save(torch.zeros(5, 2), "a.pt")
    reader, path = NetCDFReader(variable="x") if name == "00.nc" else DescriptorReader(), tmp_path / name
    index = reader.index(path)
    opener = {"00.nc": "netCDF4.Dataset", "a.npy": "numpy.lib.format.open_memmap", "a.pt": "torch.load"}[name]
    error = RuntimeError("DefaultCPUAllocator: can't allocate memory") if name == "a.pt" else MemoryError()
    for attempt in (lambda: reader.index(path), lambda: reader.read(path, index, np.array([0]))):
        with pytest.raises(TransientError, match="ulimit"), spare_descriptors(0):
            attempt()
        with pytest.raises(TransientError, match="memory"), patch(opener, side_effect=error):
            attempt()


def test_few_descriptors_mean_fewer_processes():
    with spare_descriptors(8):
        assert list(parallel_map(abs, range(-20, 0), "Counting", 16)) == list(range(20, 0, -1))


def scene(tmp_path, dimensions, **options):
    with netCDF4.Dataset(tmp_path / "scene.nc", "w") as file:
        for name in dimensions:
            file.createDimension(name, 3)
        file.createVariable("t2m", "u1", dimensions)[:] = 255
        file.createVariable("ragged", file.createVLType("i4", "ints"), dimensions[:1])
        file.createGroup("surface").createVariable("wind", "f4", dimensions)[:] = 2
    return NetCDF(root=tmp_path / "scene.nc", val_fraction=0, **{"variable": "t2m"} | options)


@pytest.mark.parametrize("dimensions", [("lat", "lon"), ("y", "x", "band"), ("Latitude", "Longitude")])
def test_a_scene_is_not_cut_into_strips_unless_asked(tmp_path, dimensions):
    with pytest.raises(UserError, match=f"is a map.*data.dimension={dimensions[0]}"):
        scene(tmp_path, dimensions).load()
    assert scene(tmp_path, dimensions, dimension=dimensions[0]).load()["train"].lengths.tolist() == [3]


def test_the_sample_dimension_is_named_and_a_byte_of_255_is_a_value(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    splits = scene(tmp_path, ("time", "lat", "lon")).load()
    for text in (caplog.text, describe_dataset(splits)):
        assert '"time" of t2m(time, lat, lon)' in text
    catalog = splits["train"]
    assert (catalog.reader.read(tmp_path / "scene.nc", catalog.stored(0).index, np.array([0])).data == 255).all()


@pytest.mark.parametrize(("variable", "message"), [("surface", "group.*surface/wind"), ("ragged", "variable-length")])
def test_what_is_no_plain_array_gets_a_message(tmp_path, variable, message):
    with pytest.raises(UserError, match=message):
        scene(tmp_path, ("time",), variable=variable).load()
    assert len(scene(tmp_path, ("time",), variable="surface/wind").load()["train"]) == 1
