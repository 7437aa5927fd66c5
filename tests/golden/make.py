"""Makes the golden runs with the Clipline that Python finds, which should be a release:

    PYTHONPATH=path/to/the/release python tests/golden/make.py tests/golden/0.1.0

For each kind of data, `half` is a run of one epoch, and `whole` has the logs of the same run over two epochs.
"""

import json
import os
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import av
import netCDF4
import numpy as np
import torch

from pipeline.app.cli import main
from pipeline.video.synthetic import write_videos

RUNS = {
    "video": "data=folder collate=clip_crop collate.flip=true collate.size=16 clip.stride=2 model.width=2 batch_size=6",
    "descriptors": "experiment=descriptors model.width=4 batch_size=5 sampler.clips_per_video=2",
    "netcdf": "experiment=netcdf data.variable=x data.target=y model.width=4 batch_size=16",
}


def write_data(root):
    write_videos(root / "video", videos_per_class=2)
    for name in ("up/damaged.mp4", "up/damaged too.mp4"):  # so that training gets one, and needs a substitute
        shutil.copy(Path(__file__).parents[1] / "data/awkward/damaged_middle.mp4", root / "video" / name)
    random = np.random.RandomState(0)
    for number in range(8):
        (root / f"descriptors/{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(root / f"descriptors/{number % 2}/{number}.npy", random.randn(6 + 2 * number, 3).astype("f4"))
    (root / "netcdf").mkdir()
    for number, length in enumerate([30, 17, 25, 9]):
        with netCDF4.Dataset(root / f"netcdf/{number}.nc", "w", format="NETCDF3_CLASSIC") as file:
            file.createDimension("sample", length)
            file.createDimension("feature", 2)
            file.createVariable("x", "f4", ("sample", "feature"))[:] = random.randn(length, 2)
            file.createVariable("y", "f4", ("sample",))[:] = random.randn(length)


def make(name, overrides):
    for run, epochs in [("half", 1), ("whole", 2)]:
        main(["train", *overrides.split(), f"data.root=data/{name}", f"epochs={epochs}", f"hydra.run.dir={name}/{run}"])
    main(["evaluate", f"{name}/half", "--views", "2", "--output", f"{name}/evaluation"])
    if name != "netcdf":
        with open(f"{name}/predicted.jsonl", "w") as file, redirect_stdout(file):
            main(["predict", f"{name}/half", f"data/{name}/{'left' if name == 'video' else 0}", "--json"])
    shutil.rmtree(f"{name}/whole/checkpoints")
    for pattern in ("report.html", "batch.jpg", "train.log", ".lock"):
        for path in Path(name).rglob(pattern):
            path.unlink()
    for config in Path(name).rglob("config.yaml"):
        config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    write_data(target / "data")
    os.chdir(target)
    for name, overrides in RUNS.items():
        make(name, overrides)
    build = {"av": av.__version__, "torch": torch.__version__, "cpu": torch.backends.cpu.get_cpu_capability()}
    Path("build.json").write_text(json.dumps(build) + "\n")
