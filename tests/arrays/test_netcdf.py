from collections import Counter

import netCDF4
import numpy as np
import pytest
import torch

import pipeline
from pipeline.runs.mapping_log import read_steps
from tests.helpers import LOADERS, refusal, summary, train, write_rows


def options(root, *overrides):
    return ["experiment=netcdf", f"data.root={root}", "data.variable=x", "data.val_fraction=0", "epochs=1", *overrides]


def batches(root, *overrides, **ranks):
    with pipeline.open_batches(pipeline.compose(*options(root, *overrides)), **ranks) as opened:
        return list(opened)


def samples(delivered):
    return [tuple(row) for batch in delivered for row in batch.inputs[:, 0].int().tolist()]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.slow
def test_the_second_epoch_starts_with_the_batches_not_yet_seen(tmp_path, loader):
    root = write_rows(tmp_path / "rows", [10] * 10)
    delivered = batches(root, f"loader={loader}", "batch_size=10", "steps_per_epoch=6", "epochs=2")
    assert [batch.receipt.epoch for batch in delivered] == [0] * 6 + [1] * 6
    assert sorted(samples(delivered[:10])) == [(file, row) for file in range(10) for row in range(10)]


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.slow
def test_each_sample_arrives_once_a_pass(tmp_path, ranks):
    root = write_rows(tmp_path / "rows", lengths := [1, 70, 23], "NETCDF3_CLASSIC")
    overrides = ["loader=streaming", "loader.num_workers=4", "batch_size=4", "epochs=2", "sampler.window=8"]
    delivered = [batch for rank in range(ranks) for batch in batches(root, *overrides, rank=rank, world_size=ranks)]
    for epoch in (0, 1):
        found = Counter(samples(batch for batch in delivered if batch.receipt.epoch == epoch))
        assert found == {(file, row): 1 for file, length in enumerate(lengths) for row in range(length)}


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_batches_that_travel_together_arrive_in_order(tmp_path, loader):
    root, options = write_rows(tmp_path / "rows", [900, 1500]), ["batch_size=64", "steps_per_epoch=29", "epochs=2"]
    delivered = batches(root, *options, f"loader={loader}", "loader.num_workers=3", start_step=4)
    assert samples(delivered) == samples(batches(root, *options, "loader.num_workers=0")[4:])
    assert [batch.receipt.worker for batch in delivered] == [step % 3 for step in range(4, 58)]


def test_a_window_of_rows_comes_with_its_targets(tmp_path):
    (batch,) = batches(write_rows(tmp_path / "rows", [10]), "clip.frames=3", "data.target=y", "sampler.shuffle=false")
    assert batch.inputs[..., 1].tolist() == [[row, row + 1, row + 2] for row in range(8)]
    assert torch.allclose(batch.targets, batch.inputs[..., 1] / 10)


@pytest.mark.filterwarnings("ignore:.*(_FillValue not used|encountered in cast)")  # netCDF4's own, about one file
@pytest.mark.parametrize(
    ("name", "variable", "axis"), [("eraint_uvz", "z", 0), ("eraint_uvz", "u", 2), ("basin_mask", "basin", 0)]
)
def test_values_equal_the_librarys_own(real_data, name, variable, axis):
    with netCDF4.Dataset(path := real_data / f"netcdf/{name}.nc") as file:
        truth, dimension = file[variable][:].astype(float).filled(np.nan), file[variable].dimensions[axis]
    delivered = batches(path, f"data.variable={variable}", f"data.dimension={dimension}", "sampler.shuffle=false")
    np.testing.assert_array_equal(torch.cat([batch.inputs[:, 0] for batch in delivered]), np.moveaxis(truth, axis, 0))


def test_packed_and_missing_values_follow_the_policy(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("sample", 3)
        packed = file.createVariable("x", "i2", ("sample",), fill_value=-1)
        packed[:] = [4, -1, 6]
        packed.scale_factor, packed.add_offset = 0.5, 100.0
    for policy, gap, cache in [("nan", np.nan, "none"), ("-7", -7, "none"), ("-7", -7, "shared")]:
        (batch,) = batches(tmp_path, f"data.missing={policy}", f"cache={cache}", "sampler.shuffle=false")
        np.testing.assert_array_equal(batch.inputs[:, 0], [102, gap, 103])
        assert batch.receipt.counts["missing_values"] == 1
    with pytest.raises(pipeline.UserError, match="row 1 has a missing value"):
        batches(tmp_path, "data.missing=error")


def test_mistakes_are_named(tmp_path):
    root = write_rows(tmp_path / "rows", [10])
    assert 'no variable "t". It has: x, y' in refusal("train", *options(root, "data.variable=t"))
    assert "model=none" in refusal("train", *options(root))


def test_validation_continues_too_and_the_log_is_compact(tmp_path):
    root = write_rows(tmp_path / "rows", [1000] * 5)
    lengths = ["epochs=2", "steps_per_epoch=3", "val_steps_per_epoch=2", "batch_size=250"]
    run = train("run", *options(root, "model=none", "data.val_fraction=0.2", *lengths))
    assert [clip["frames"][0] for step in read_steps(run, "val") for clip in step.clips] == list(range(1000))
    assert (run / "mappings/train/rank0.jsonl").stat().st_size < 20 * 1500


def test_the_experiment_learns():
    assert summary(train("run", "experiment=netcdf", "epochs=1"))["val_loss"] < 0.1  # the target's variance is over 1
