"""Makes the golden runs of a release, with that release on Python's path:

    PYTHONPATH=path/to/the/release python tests/golden/make.py 0.2.0

For each kind of run, `half` is a run of one epoch, and `whole` has the logs of the same run over two epochs.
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

GOLDEN = Path(__file__).absolute().parent
BUILD = {"av": av.__version__, "torch": torch.__version__, "cpu": torch.backends.cpu.get_cpu_capability()}
SMALL = "collate.size=16 model.width=4 batch_size=6 sampler.clips_per_video=2 loader.num_workers=0"
TABLE = "data=list data.root=data/video data.annotations=table.csv"
RUNS = {
    "0.1.0": {
        "video": "data=folder collate=clip_crop collate.flip=true collate.size=16 clip.stride=2 model.width=2 "
        "batch_size=6 data.root=data/video",
        "descriptors": "experiment=descriptors model.width=4 batch_size=5 sampler.clips_per_video=2 "
        "data.root=data/descriptors",
        "netcdf": "experiment=netcdf data.variable=x data.target=y model.width=4 batch_size=16 data.root=data/netcdf",
    },
    "0.2.0": {
        "fields": f"experiment=contrastive {TABLE} fields=[second,future] data.keep=[speed,note] collate.flip=true "
        + SMALL,
        "timeline": "experiment=timeline data.root=data/video data.annotations=marks.csv data.val_fraction=0.3 "
        "collate.size=16 model.width=4 batch_size=6 steps_per_epoch=3 optimizer.decay=constant loader.num_workers=0",
        "weights": f"{TABLE} sampler=weighted sampler.column=speed callbacks=[hard_examples,ema] {SMALL}",
        "buckets": f"{TABLE} data.columns.label=tags task=multilabel sampler=buckets clip=whole clip.stride=2 {SMALL}",
        "archive": f"data=folder data.root=video.tar data.pixels=yuv collate=pad {SMALL}",
        "features": "experiment=descriptors data.root=extracted model.width=4 batch_size=5 loader.num_workers=0",
    },
}
NEW_FILES = {"descriptors": "data/descriptors/0", "features": "extracted/left", "netcdf": None, "timeline": None}
EXTRACT = ["--from", "weights/half", "--every", "4"]
EXAMPLE = (torch.arange(2 * 8 * 3 * 16 * 16) ** 2 % 251).to(torch.uint8).reshape(2, 8, 3, 16, 16)


def write_data(root):
    write_videos(root / "video", videos_per_class=2)
    for name in ("up/damaged.mp4", "up/damaged too.mp4"):  # so that training gets one, and needs a substitute
        shutil.copy(GOLDEN.parent / "data/awkward/damaged_middle.mp4", root / "video" / name)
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


def write_tables():
    table, marks = ["path,label,tags,speed,note"], ["path,label,start,end"]
    for number, path in enumerate(sorted(Path("data/video").glob("*/00?.mp4"))):
        name, label = f"{path.parent.name}/{path.name}", path.parent.name
        table.append(f"{name},{label},{label};{'odd' if number % 2 else 'even'},{1.1 + number},It goes {label}.")
        marks.append(f"{name},{'across' if label in ('left', 'right') else 'along'},0.2,0.{7 + number % 3}")
    Path("table.csv").write_text("\n".join(table) + "\n")
    Path("marks.csv").write_text("\n".join(marks) + "\n")


def borrow_data():
    """Later releases use the files of the first, and an archive of them, which are not stored again."""
    shutil.copytree(GOLDEN / "0.1.0/data", "data")
    shutil.make_archive("video", "tar", "data/video")


def new_files(name):
    """What the run's model is asked to predict, if it can."""
    return NEW_FILES.get(name, "data/video/left")


def make(name, overrides):
    for run, epochs in [("half", 1), ("whole", 2)]:
        main(["train", *overrides.split(), f"epochs={epochs}", f"hydra.run.dir={name}/{run}"])
    main(["evaluate", f"{name}/half", "--views", "2", "--output", f"{name}/evaluation"])
    if new_files(name):
        with open(f"{name}/predicted.jsonl", "w") as file, redirect_stdout(file):
            main(["predict", f"{name}/half", new_files(name), "--json"])
    shutil.rmtree(f"{name}/whole/checkpoints")


def timeline_scores():
    """The times and the scores of each window."""
    main(["predict", "timeline/half", "data/video/up/000.mp4", "--timeline", "found.csv", "--scores", "scores.csv"])
    rows = Path("scores.csv").read_text().splitlines()[1:]
    os.unlink("found.csv")
    os.unlink("scores.csv")
    return [[float(cell) for cell in row.split(",")[1:]] for row in rows]


def exported_outputs():
    main(["export", "weights/half", "model.pt2"])
    outputs = torch.export.load("model.pt2").module()(EXAMPLE).tolist()
    os.unlink("model.pt2")
    return outputs


def tidy():
    """Takes out what no test reads, and the name of this folder."""
    for pattern in ("report.html", "batch.jpg", "train.log", ".lock"):
        for path in Path().rglob(pattern):
            path.unlink()
    for path in [*Path().rglob("config.yaml"), *Path().rglob("*.json")]:
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    release = sys.argv[1]
    (GOLDEN / release).mkdir()
    os.chdir(GOLDEN / release)
    if release == "0.1.0":
        write_data(Path("data"))
    else:
        borrow_data()
        write_tables()
    for name, overrides in RUNS[release].items():
        if name == "features":
            main(["extract", "extracted", *EXTRACT])
        make(name, overrides)
    if release != "0.1.0":
        Path("timeline/scores.json").write_text(json.dumps(timeline_scores()) + "\n")
        Path("exported.json").write_text(json.dumps(exported_outputs()) + "\n")
        shutil.rmtree("data")
        os.unlink("video.tar")
    tidy()
    Path("build.json").write_text(json.dumps(BUILD) + "\n")
