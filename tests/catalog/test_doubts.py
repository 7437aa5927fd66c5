"""Data that can be read in two ways stops a command, and the override that it names settles the matter."""

import io
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.helpers import ARRAYS, in_classes, lines, paths_in, refusal, train, write_arrays

TABLE = [*ARRAYS, "data.annotations=rows.csv", "data.fps=1", "clip=row", "data.val_fraction=0", "model=none"]


def table(*rows):
    Path("rows.csv").write_text("\n".join(rows))


def spans(*overrides):
    return [
        (item["first"], item["length"])
        for item in lines(train(overrides[-1].rpartition("=")[2], *overrides) / "items.jsonl")
    ]


def test_starts_without_ends_must_say_where_they_end():
    write_arrays(["x"])
    table("path,label,start", "x,b,5", "x,a,0", "x,a,2")
    assert "data.columns.end=next" in refusal("train", *TABLE)
    assert spans(*TABLE, "data.columns.end=next") == [(5, 3), (0, 2), (2, 3)]
    assert spans(*TABLE, "data.columns.end=none") == [(5, 3), (0, 8), (2, 6)]


def test_a_column_that_may_be_a_start_is_asked_about():
    write_arrays(["x", "y"])
    table("path,label,event_onset", "x,a,3", "y,b,5")
    yes, no = re.findall(r"data\.columns\.start=\w+", refusal("train", *TABLE))
    assert (spans(*TABLE, yes), spans(*TABLE, no)) == ([(3, 5), (5, 3)], [(0, 8), (0, 8)])


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_a_label_that_says_it_is_missing_is_no_class(task):
    cells = ["a", "b", "#N/A", "NA", "null", "#REF!", "nan", "none"]
    write_arrays(list(map(str, range(len(cells)))))
    table("path,label", *(f"{number},{cell}" for number, cell in enumerate(cells)))
    assert "5 of 8 items" in refusal("train", *TABLE, f"task={task}")
    options = [*TABLE, f"task={task}", "data.max_bad_fraction=0.7"]
    loader = pipeline.DataLoader(pipeline.compose(*options))
    assert (loader.classes, loader.items) == (["a", "b", "none"], ["0.npy", "1.npy", "7.npy"])
    Path("classes.txt").write_text("a\nb\nnone\nNA")
    assert len(pipeline.DataLoader(pipeline.compose(*options, "data.classes=classes.txt")).items) == 4


def test_a_tar_that_may_have_lost_files_to_zeros_stops_the_run():
    write_arrays(in_classes(20))
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.add("data")
    with tarfile.open(fileobj=io.BytesIO(content.getvalue())) as tar:
        cut = tar.getmembers()[-10].offset
    Path("data.tar").write_bytes(content.getvalue()[:cut].ljust(len(content.getvalue()), b"\0"))
    assert "data.padded_tars=true" in refusal("train", *ARRAYS, "data.root=data.tar")
    run = train("run", *ARRAYS, "data.root=data.tar", "data.padded_tars=true")
    assert len(paths_in(run, "train") | paths_in(run, "val")) == 30


def test_datasets_with_numbered_classes_are_mixed_only_on_request(nest):
    for root in ("one", "two"):
        write_arrays(["0/x", "0/y", "1/x", "1/y"], root)
    nest(
        **{
            root: {"_target_": "pipeline.catalog.sources.descriptors.Descriptors", "root": root}
            for root in ("one", "two")
        }
    )
    options = ["experiment=descriptors", "data=mine"]
    assert "data.same_numbers=true" in refusal("train", *options, "epochs=0")
    assert pipeline.DataLoader(pipeline.compose(*options, "+data.same_numbers=true")).classes == ["0", "1"]


def test_metadata_that_cannot_be_read_stops_the_run():
    write_arrays(in_classes(2))
    Path("data/metadata.csv").write_text("file_name,label,split\na/0.npy,a,holdout\nb/0.npy,b,train")
    message = refusal("train", *ARRAYS)
    assert '"holdout"' in message and "data.use_metadata=false" in message
    assert len(pipeline.DataLoader(pipeline.compose(*ARRAYS, "data.use_metadata=false"), "all").items) == 4


@pytest.mark.parametrize("files", [{"a": [0, 1, 2, 3, 9, 10, 11]}, {"a": [0, 1], "b": [2, 3], "c": [9, 10, 11]}])
def test_no_clip_runs_across_a_gap_in_time(files):
    import netCDF4

    Path("data").mkdir()
    for name, hours in files.items():
        with netCDF4.Dataset(f"data/{name}.nc", "w") as file:
            file.createDimension("time", len(hours))
            file.createVariable("time", "f8", ("time",))[:] = hours
            file["time"].units = "hours since 2020-01-01"
            file.createVariable("x", "f4", ("time",))[:] = hours
    options = ["data=netcdf", "data.root=data", "data.variable=x", f"data.join={len(files) > 1}", "data.val_fraction=0"]
    options += ["sampler=all_windows", "clip.frames=3", "collate=stack", "loader.num_workers=0"]
    (batch,) = pipeline.DataLoader(pipeline.compose(*options))
    assert sorted(np.squeeze(batch["inputs"]).tolist()) == [[0, 1, 2], [1, 2, 3], [9, 10, 11]]


def test_a_weighted_loader_does_not_go_on_without_its_weights():
    write_arrays(in_classes(2))
    loader = pipeline.DataLoader(pipeline.compose(*ARRAYS, "sampler=weighted"))
    for restore in (lambda: loader.load_state_dict({"step": 1}), lambda: loader.set_epoch(1)):
        with pytest.raises(pipeline.UserError, match="give it a folder"):
            restore()
    assert loader.step == 0
