"""Makes the golden runs of a release, with that release on Python's path:

    PYTHONPATH=path/to/the/release python tests/golden/make.py 0.3.0

For each kind of run, `half` is a run of one epoch, and `whole` has the logs of the same run over two epochs.
"""

import json
import os
import runpy
import shutil
import sys
import zlib
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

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
FOLDER = "data=folder data.root=data/video"
SHORT = "collate.size=16 batch_size=4 steps_per_epoch=2 optimizer.decay=constant loader.num_workers=0"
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
    "0.3.0": {
        "points": f"experiment=keypoints data.root=data/video data.annotations=points.csv model.width=4 "
        f"task.width=8 {SHORT}",
        "boxes": f"experiment=boxes data.root=data/video data.annotations=boxes.csv model.width=4 {SHORT}",
        "robot": f"experiment=imitation data.root=episodes model.width=4 fields.action.length=2 {SHORT}",
        "robot_alone": f"data=lerobot data.root=episodes augment=simclr task=contrastive fields=[second] {SMALL}",
        "masked": f"experiment=masked {FOLDER} augment=videomae clip=segments clip.snap=keyframes model.width=4 "
        f"task.width=4 data.save_catalog_from=1 {SHORT}",
        "sound": f"experiment=motion data.root=beeps fields=[audio,times] model.extra_inputs=[audio] {SMALL} "
        "optimizer.decay=constant",
        "intervals": f"experiment=timeline data.root=data/video data.annotations=marks.csv model.width=4 {SHORT}",
        "chat": "experiment=chat data.root=data/video data.annotations=answers.csv model.name=smolvlm "
        f"task.answer_tokens=2 {SHORT} collate.size=32",
        "zero_shot": f"experiment=zero_shot data.root=data/video model.name=siglip {SHORT} collate.size=32",
        "ucf": "data=ucf101 data.root=parts data.annotations=lists model=timm model.name=test_resnet "
        "model.init_kwargs={channels:[4,4,4,4],stem_width:4} model.weights=resnet.pt "
        f"clip=whole clip.stride=8 {SHORT}",
        "leaky": f"data=folder data.root=parts {SMALL}",
        "large": "experiment=descriptors data.root=arrays model=linear batch_size=5 loader.num_workers=0",
        "own_task": f"experiment=with_activity {TABLE} task=speed data.target=speed {SMALL}",
        "pretraining": f"experiment=contrastive {FOLDER} {SMALL}",
    },
}
NEW_FILES = {"descriptors": "data/descriptors/0", "features": "extracted/left", "large": "arrays/0"}
NEW_FILES |= dict.fromkeys(["netcdf", "timeline", "points", "boxes", "robot", "robot_alone", "masked", "intervals"])
NEW_FILES |= dict.fromkeys(["chat", "pretraining", "sound"])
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


def write_marks():
    """Points on the frames of three videos, boxes, and questions."""
    videos = [f"{path.parent.name}/{path.name}" for path in sorted(Path("data/video").glob("*/00?.mp4"))]
    points = ["scorer,,a,a,a,a", "bodyparts,,left_ear,left_ear,right_ear,right_ear", "coords,,x,y,x,y"]
    points += [f"{name},{frame},{10 + frame},20,30,{10 + frame}" for name in videos[:3] for frame in (2, 9, 16, 23)]
    boxes = [f"{name},0.5,0.1,0.2,0.6,0.{7 + at % 3},{1 + at % 2},0" for at, name in enumerate(videos)]
    answers = ["video,question,answer", *(f"{name},Where?,{name.partition('/')[0]}" for name in videos)]
    for name, rows in {"points": points, "boxes": boxes, "answers": answers}.items():
        Path(f"{name}.csv").write_text("\n".join(rows) + "\n")


def copy_parts():
    """Numbered parts of recordings, with UCF101's lists, and a metadata table whose splits 0.3 ignored."""
    shutil.copytree(GOLDEN.parent / "data/misread/ucf-groups-leak/clips", "parts")
    names = [f"{path.parent.name}/{path.name}" for path in sorted(Path("parts").glob("*/*.mp4"))]
    rows = [f"{name},{name.partition('/')[0]},{'test' if 'g03' in name else 'train'}" for name in names]
    Path("parts/metadata.csv").write_text("\n".join(["file_name,label,split", *rows]))
    Path("lists").mkdir()
    Path("lists/classInd.txt").write_text("1 Jump\n2 Wave\n")
    Path("lists/trainlist01.txt").write_text("\n".join(name for name in names if "g03" not in name))
    Path("lists/testlist01.txt").write_text("\n".join(name for name in names if "g03" in name))


def steady(model):
    """Gives a model weights that no library's version changes."""
    for name, weight in model.named_parameters():
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(weight.ndim == 1, 0.2, weight.shape)
        weight.data = torch.tensor(values, dtype=weight.dtype)
    return model


def write_model(name):
    model, processor = runpy.run_path(str(GOLDEN.parent / "pretrained.py"))[name]()
    steady(model).save_pretrained(name)
    processor.save_pretrained(name)


def write_project(name):
    """Its own task is a regression whose YAML file sets no key."""
    main(["new", name])
    task = "from pipeline.tasks.regression import Regression\n\nclass Speed(Regression): ...\n"
    Path(f"{name}/{name}/tasks/speed.py").write_text(task)
    Path(f"{name}/conf/task/speed.yaml").write_text(f"_target_: {name}.tasks.speed.Speed\n")


def write_inputs(name):
    """What one run of 0.3 needs beside the videos and the tables. Returns its environment."""
    if name.startswith("robot"):
        shutil.copytree(GOLDEN.parent / "data/episodes", "episodes")
    if name == "sound":
        for at, file in enumerate(["aac.mp4", "opus.webm", "pcm.mov", "late_sound.mkv"]):
            Path(f"beeps/{at % 2}").mkdir(parents=True, exist_ok=True)
            shutil.copy(GOLDEN.parent / "data/beeps" / file, f"beeps/{at % 2}")
    if name in ("chat", "zero_shot"):
        write_model("smolvlm" if name == "chat" else "siglip")
    if name in ("ucf", "leaky"):
        copy_parts()
    if name == "ucf":
        import timm

        torch.save(steady(timm.create_model("test_resnet", channels=[4] * 4, stem_width=4)).state_dict(), "resnet.pt")
    for number in range(8 if name == "large" else 0):  # too large for 0.3 to have digested them whole
        Path(f"arrays/{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"arrays/{number % 2}/{number}.npy", np.random.RandomState(number).randn(9000, 4).astype("f4"))
    if name in ("own_task", "pretraining"):
        write_project(f"my_{name}")
        return {"CLIPLINE_PROJECT": str(Path(f"my_{name}").absolute())}
    return {}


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
    for run in ("half", "whole"):
        shutil.rmtree(f"{name}/{run}/adapter", ignore_errors=True)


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
    for pattern in ("report.html", "batch.jpg", "examples.jsonl", "train.log", ".lock"):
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
    if release == "0.3.0":
        write_marks()
    for name, overrides in RUNS[release].items():
        if name == "features":
            main(["extract", "extracted", *EXTRACT])
        before = {*Path().iterdir(), Path(name)}
        with patch.dict(os.environ, write_inputs(name)):
            make(name, overrides)
        for path in set(Path().iterdir()) - before:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    if release == "0.2.0":
        Path("timeline/scores.json").write_text(json.dumps(timeline_scores()) + "\n")
        Path("exported.json").write_text(json.dumps(exported_outputs()) + "\n")
    if release != "0.1.0":
        shutil.rmtree("data")
        os.unlink("video.tar")
    tidy()
    Path("build.json").write_text(json.dumps(BUILD) + "\n")
