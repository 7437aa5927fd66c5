"""Channels, variables and time steps in separate files, .npz, and arrays in a store."""

import os

import netCDF4
import numpy as np
import pytest
import torch

import pipeline
from pipeline import UserError
from pipeline.arrays.descriptors import DescriptorReader
from pipeline.arrays.netcdf import NetCDFReader
from pipeline.catalog.sources.descriptors import Descriptors
from pipeline.catalog.sources.netcdf import NetCDF
from pipeline.storage.base import Stat, Store, StoredPath

BASES = {"u": 1000, "v": 2000, "rain": 3000}


def field(name, hours):
    return (BASES[name] + 10 * np.array(hours)[:, None, None] + np.arange(6).reshape(2, 3)).astype("f4")


def write(path, names, hours, *, scene=False, clock=True, lats=(10, 20), kind="NETCDF4"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for name, size in {"time": len(hours), "lat": 2, "lon": 3, "two": 2}.items():
            if not (scene and name == "time"):
                file.createDimension(name, size)
        file.createVariable("lat", "f4", ("lat",))[:] = lats
        file["lat"].bounds = "lat_bnds"
        file.createVariable("lat_bnds", "f4", ("lat", "two"))
        along = () if scene else ("time",)
        if clock:  # each file counts from its own first hour
            file.createVariable("time", "f8", along)[...] = 0 if scene else np.array(hours) - hours[0]
            file["time"].units = f"hours since 2020-01-01 {hours[0]:02}:00"
        for name in names:
            file.createVariable(name, "f4", (*along, "lat", "lon"))[:] = field(name, hours)[0 if scene else ...]


def rows(source, split="all"):
    catalog = source.load([split])[split]
    frames = [catalog.firsts[item] + np.arange(catalog.lengths[item]) for item in range(len(catalog))]
    read = catalog.reader.read
    return np.concatenate(
        [read(catalog.root / catalog.path(i), catalog.stored(i).index, each).data for i, each in enumerate(frames)]
    )


def series(root, **options):
    return NetCDF(root=root, index_workers=0, **{"join": True, "val_fraction": 0} | options)


class Shelf(Store):
    """A folder's files, by key only."""

    def __init__(self, folder):
        self.address, self.reads = f"shelf://{folder}", 0
        self.files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def keys(self, folder):
        return [key for key in self.files if not folder or key.startswith(f"{folder}/")]

    def stat(self, key):
        return Stat(len(self.files[key]), "1") if key in self.files else None

    def read(self, key, start, stop):
        self.reads += 1
        return self.files[key][start:stop]


def both(hours):
    return np.stack([field("u", hours), field("v", hours)], 1)


def test_several_variables_are_channels(tmp_path):
    write(tmp_path / "a.nc", BASES, range(5))
    found = rows(series(tmp_path, join=False, variable=["u", "v"], target="rain"))
    np.testing.assert_array_equal(found["input"], both(range(5)))
    np.testing.assert_array_equal(found["target"], field("rain", range(5)))
    with pytest.raises(UserError, match="different dimensions"):
        rows(series(tmp_path, join=False, variable=["u", "lat_bnds"]))


@pytest.mark.filterwarnings("ignore:.*(_FillValue not used|encountered in cast)")
def test_real_variables_equal_the_librarys_own(real_data):
    with netCDF4.Dataset(path := real_data / "netcdf/eraint_uvz.nc") as file:
        truth = np.stack([file[name][:].filled(np.nan) for name in "vz"], 1)
    np.testing.assert_array_equal(rows(series(path, join=False, variable=["v", "z"])), truth)
    assert rows(series(real_data / "netcdf/basin_mask.nc", join=False)).shape == (33, 180, 360)


@pytest.mark.parametrize("join", [False, True])
def test_a_files_only_variable_needs_no_name(tmp_path, join):
    write(tmp_path / "a.nc", ["u", "rain"], range(3))
    np.testing.assert_array_equal(rows(series(tmp_path, join=join, target="rain"))["input"], field("u", range(3)))
    with pytest.raises(UserError, match=r"u, rain.*data.variable|data.variable.*u, rain"):
        rows(series(tmp_path, join=join))
    write(tmp_path / "a.nc", ["u"], range(3))
    write(tmp_path / "b.nc", ["v"], range(3))
    with pytest.raises(UserError, match=r"u.*, v.*data.variable"):
        rows(series(tmp_path, join=join))


@pytest.mark.parametrize("name", ["{}_{}.nc", "{}/{}.nc"])
@pytest.mark.parametrize("stored", [False, True])
def test_variables_in_separate_files_line_up_by_time(tmp_path, name, stored):
    for variable, cut in {"u": 2, "v": 4, "rain": 3}.items():
        write(tmp_path / name.format(variable, "winter"), [variable], range(cut), kind="NETCDF3_CLASSIC")
        write(tmp_path / name.format(variable, "spring"), [variable], range(cut, 6))
    root = StoredPath(Shelf(tmp_path)) if stored else tmp_path
    found = rows(series(root, variable=["u", "v"], target="rain"))
    np.testing.assert_array_equal(found["input"], both(range(6)))
    np.testing.assert_array_equal(found["target"], field("rain", range(6)))
    with pytest.raises(UserError, match=r"data\.join=true"):
        rows(series(root, variable=["u", "v"], join=False))


@pytest.mark.parametrize(
    ("scene", "clock", "cache"), [(False, True, "none"), (True, True, "shared"), (True, False, "none")]
)
@pytest.mark.slow
def test_clips_run_across_files_of_one_step_each(tmp_path, scene, clock, cache):
    for hour in range(15):
        write(tmp_path / f"steps/{14 - hour if clock else hour}.nc", ["u", "v"], [hour], scene=scene, clock=clock)
    keys = [f"data.root={tmp_path}/steps", "data.variable=[u,v]", "data.join=true", "clip.frames=3", f"cache={cache}"]
    config = pipeline.compose("experiment=netcdf", "epochs=1", "sampler.shuffle=false", "loader.num_workers=1", *keys)
    for split, starts in {"train": range(10), "val": [12]}.items():
        with pipeline.open_batches(config, split=split) as batches:
            clips = torch.cat([batch.inputs for batch in batches])
        np.testing.assert_array_equal(clips, [both(range(start, start + 3)) for start in starts])


def test_each_folder_is_a_series_and_a_scene_can_be_a_sample(tmp_path):
    for hour, folder in enumerate(["train/a", "train/a", "train/b", "val"]):
        write(tmp_path / f"{folder}/{hour}.nc", ["u"], [hour], scene=True)
    catalogs = series(tmp_path, val_fraction=0.2).load().catalogs
    assert {split: each.lengths.tolist() for split, each in catalogs.items()} == {"train": [2, 1], "val": [1]}
    np.testing.assert_array_equal(rows(series(tmp_path, join=False, dimension="none")), field("u", range(4)))


@pytest.mark.parametrize(
    ("hours", "options", "message"),
    [([0, 1], {}, "have 3 and 2 rows"), ([1, 2, 3], {}, "different times"), ([0, 1, 2], {"lats": (20, 10)}, "grids")],
)
def test_variables_that_do_not_line_up_are_refused(tmp_path, hours, options, message):
    write(tmp_path / "u.nc", ["u"], range(3))
    write(tmp_path / "v.nc", ["v"], hours, **options)
    with pytest.raises(UserError, match=message):
        rows(series(tmp_path, variable=["u", "v"]))


def test_a_gap_a_repeat_and_damage_in_a_series_are_found(tmp_path):
    for hour in (0, 1, 2, 5):
        write(tmp_path / f"{hour}.nc", ["u"], [hour])
    assert series(tmp_path).load()["train"].lengths.tolist() == [3, 1]
    write(tmp_path / "copy.nc", ["u"], [1])
    with pytest.raises(UserError, match=r"1\.nc and copy\.nc.*same time"):
        series(tmp_path).load()
    (tmp_path / "copy.nc").write_bytes(b"nothing")
    with pytest.raises(UserError, match=r"copy\.nc: not readable"):
        series(tmp_path).load()


def test_a_change_to_any_file_of_a_series_is_noticed(tmp_path):
    for hour in range(3):
        write(tmp_path / f"{hour}.nc", ["u"], [hour])
    before = series(tmp_path).load()["train"]
    os.utime(tmp_path / "0.nc")
    with netCDF4.Dataset(tmp_path / "1.nc", "a") as file:
        file["u"][:] = 7
    before.reader.read(tmp_path, before.stored(0).index, np.array([0, 2]))
    with pytest.raises(UserError, match=r"1\.nc has changed"):
        before.reader.read(tmp_path, before.stored(0).index, np.array([0, 1]))
    assert series(tmp_path).load()["train"].stored(0).fingerprint != before.stored(0).fingerprint
    assert (rows(series(tmp_path))[1] == 7).all()


def test_a_stored_netcdf_file_is_fetched_once_for_all_its_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.arrays.netcdf.BLOCK_BYTES", 48)
    write(tmp_path / "a.nc", ["u"], range(9))
    path, reader = StoredPath(shelf := Shelf(tmp_path), "a.nc"), NetCDFReader(variable="u")
    np.testing.assert_array_equal(reader.read(path, reader.index(path), np.arange(9)).data, field("u", range(9)))
    assert shelf.reads == 2  # one is for the index
    with pytest.raises(UserError, match=r"data\.buffer_mb"):
        NetCDFReader(variable="u", buffer_mb=0.001).index(path)


@pytest.mark.parametrize("stored", [False, True])
def test_descriptors_of_every_kind_may_have_time_last(tmp_path, stored):
    array = np.arange(15, dtype="f4").reshape(5, 3)
    (tmp_path / "x").mkdir()
    np.save(tmp_path / "x/a.npy", array.T)
    np.savez_compressed(tmp_path / "x/b.npz", features=array.T)
    torch.save(torch.tensor(array.T), tmp_path / "x/c.pt")
    np.savez(tmp_path / "statistics.npz", mean=0, deviation=1)
    source = Descriptors(root=StoredPath(Shelf(tmp_path)) if stored else tmp_path, time_axis=-1, index_workers=0)
    np.testing.assert_array_equal(rows(source), np.concatenate([array] * 3))
    assert source.load().passed_over == 1


def test_an_npz_of_several_arrays_needs_a_name_and_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", rgb=np.ones((4, 2)), flow=np.zeros((3, 2)), notes=np.array([{}]))
    assert rows(Descriptors(root=tmp_path, variable="flow")).tolist() == [[0, 0]] * 3
    for name, message in {None: "rgb, flow, notes.*data.variable", "notes": "not one readable array"}.items():
        with pytest.raises(UserError, match=message):
            Descriptors(root=tmp_path, variable=name).load()
    assert DescriptorReader().cache_key() == "DescriptorReader(sequence=None) 1"


@pytest.mark.parametrize("table", ["path,label\nx/a.b.MP4,cat\ny/a.b.avi,dog\n", "x/a.b.MP4 cat\ny/a.b.avi dog\n"])
def test_a_table_of_videos_serves_their_features(tmp_path, table):
    for number, folder in enumerate("xy"):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a.b.npy", np.full((1, 2), number))
    (tmp_path / "x/a.b.MP4").write_bytes(b"the video itself")
    (tmp_path / "labels.csv").write_text(table)
    assert rows(Descriptors(root=tmp_path, annotations="labels.csv")).tolist() == [[0, 0], [1, 1]]


def test_features_with_a_rate_take_a_tables_times(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(20)[:, None])
    (tmp_path / "labels.csv").write_text("path,label,start,end\na.mp4,x,1.5,3\n")
    assert rows(Descriptors(root=tmp_path, annotations="labels.csv", fps=2)).tolist() == [[3], [4], [5]]
