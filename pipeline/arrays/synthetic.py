"""Small datasets of arrays that a model can learn, for trying things out."""

from pathlib import Path

import numpy as np

from pipeline.common.files import write_array


def write_descriptors(root: Path) -> None:
    """Four class folders of noisy `[time, 32]` sequences, each class around its own mean."""
    random = np.random.RandomState(0)  # the one NumPy generator whose stream never changes
    for name in "abcd":
        (root / name).mkdir(parents=True)
        mean = 0.6 * random.randn(32)
        for number in range(40):
            rows = mean + random.randn(random.randint(20, 60), 32)
            write_array(root / name / f"{number:03}.npy", rows.astype("f4"))


def write_netcdf(root: Path) -> None:
    """Ten files of unequal lengths, with 16 features `x` and a target `y` that follows from them."""
    from pipeline.arrays.netcdf_files import import_netcdf4

    random = np.random.RandomState(0)
    weights = random.randn(16) / 4
    root.mkdir(parents=True)
    for number in range(10):
        x = random.randn(random.randint(2000, 6000), 16)
        with import_netcdf4().Dataset(root / f"{number:03}.nc", "w") as file:
            file.createDimension("sample", len(x))
            file.createDimension("feature", 16)
            file.createVariable("x", "f4", ("sample", "feature"), compression="zlib")[:] = x
            file.createVariable("y", "f4", ("sample",))[:] = x @ weights + np.abs(x[:, 0])
