import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.arrays.descriptors import DescriptorReader
from pipeline.catalog.sources.descriptors import Descriptors
from tests.helpers import summary, train


def batches(root, *overrides):
    config = pipeline.compose("experiment=descriptors", f"data.root={root}", "data.val_fraction=0", *overrides)
    with pipeline.open_batches(config) as opened:
        return list(opened)


@pytest.fixture
def sequences(tmp_path):
    """Row t of file n holds [n, t]."""
    (root := tmp_path / "arrays").mkdir()
    for n in range(6):
        rows = np.array([[n, t] for t in range(14 + n)], np.float32)
        np.save(root / f"{n}.npy", rows) if n % 2 else torch.save(torch.from_numpy(rows), root / f"{n}.pt")
    return root


def test_clips_hold_the_rows_that_their_receipts_name(sequences):
    delivered = batches(sequences, "clip=variable", "batch_size=4", "epochs=1")
    assert len({batch.inputs.shape[1] for batch in delivered}) > 2
    for batch in delivered:
        for rows, clip in zip(batch.inputs, batch.receipt.clips):
            assert rows.tolist() == [[int(clip["path"][0]), t] for t in clip["frames"]]


@pytest.mark.parametrize(("shape", "overrides"), [((5,), []), ((3, 5), ["data.sequence=false"])])
def test_a_file_can_be_one_whole_sample(tmp_path, shape, overrides):
    torch.save(array := torch.rand(shape), tmp_path / "a.pt")
    assert torch.equal(batches(tmp_path, "epochs=1", *overrides)[0].inputs, array.expand(4, 1, *shape))


def test_each_file_is_loaded_once_for_all_workers_and_runs(sequences, tmp_path, monkeypatch):
    def counted(self, path, index, frames, read=DescriptorReader.read):
        with open(tmp_path / "loads", "a") as file:
            print(path.name, file=file)
        return read(self, path, index, frames)

    plain = batches(sequences, "epochs=3", "batch_size=2")
    monkeypatch.setattr(DescriptorReader, "read", counted)
    options = [
        "cache=shared",
        f"cache.dir={tmp_path}/cache",
        "loader.num_workers=4",
        "loader.multiprocessing_context=fork",
    ]
    for _ in range(2):
        cached = batches(sequences, "epochs=3", "batch_size=2", *options)
        assert Counter((tmp_path / "loads").read_text().split()) == dict.fromkeys(os.listdir(sequences), 1)
        assert all(torch.equal(one.inputs, other.inputs) for one, other in zip(plain, cached, strict=True))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("odd.pt", Trap, "not a plain tensor"),
        ("odd.npy", lambda: np.array([Trap()]), "not one readable array"),
        ("odd.pt", lambda: {"x": torch.zeros(3, 2)}, "holds a dict"),
        ("odd.npy", lambda: np.zeros((20, 3), np.float32), r"float32 \[3\]"),
        ("odd.npy", lambda: np.zeros((20, 2), np.int64), r"int64 \[2\]"),
        ("odd.npy", lambda: np.array(["a"]), "real numbers"),
    ],
)
def test_another_object_shape_or_dtype_is_named(sequences, name, content, reason):
    np.save(sequences / name, content()) if name.endswith("npy") else torch.save(content(), sequences / name)
    with pytest.raises(pipeline.UserError, match=f"{name}: .*{reason}"):
        Descriptors(root=sequences).load()
    assert not Path("unpickled").exists()


def test_the_experiment_learns():
    assert summary(train("run", "experiment=descriptors", "epochs=2"))["val_top1"] > 0.9
