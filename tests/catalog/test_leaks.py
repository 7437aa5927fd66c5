"""Nothing that a model is known to have trained on is scored, whatever made the splits."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeline
from tests.helpers import (
    ARRAYS,
    AWKWARD,
    clipline,
    in_classes,
    lines,
    paths_in,
    read_json,
    refusal,
    train,
    write_arrays,
)

PARTS = AWKWARD.with_name("misread") / "ucf-groups-leak/clips"
ALONE = "loader.num_workers=0"


def table(name, *rows):
    Path(name).write_text("\n".join(rows))


def loaded(*overrides, splits=("train", "val", "test")):
    config = pipeline.compose(*overrides)
    return [set(pipeline.DataLoader(config, split).items) for split in splits]


def scored(run, *arguments):
    clipline("evaluate", run, ALONE, *arguments, "--views", 1, "--crops", 1, "--output", "scores")
    return {line["path"] for line in lines("scores/predictions.jsonl")}


def test_copies_in_given_splits_yield_to_the_split_that_is_scored():
    write_arrays([*in_classes(3, "train/"), *in_classes(2, "val/"), *in_classes(1, "test/")])
    for copy, original in [("train/a/v", "val/a/0"), ("train/b/t", "test/b/0"), ("val/a/t", "test/a/0")]:
        shutil.copy(f"data/{original}.npy", f"data/{copy}.npy")
    run = train("run", *ARRAYS)
    assert paths_in(run, "train") == {f"{name}.npy" for name in in_classes(3, "train/")}
    assert paths_in(run, "val") == {f"{name}.npy" for name in in_classes(2, "val/")}
    reasons = {line["path"]: line["reason"] for line in lines(run / "excluded.jsonl")}
    assert len(reasons) == 3 and "val/a/0.npy" in reasons["train/a/v.npy"]
    clipline("replay", train(run, *ARRAYS, "epochs=2", "resume=auto"))
    assert len(paths_in(train("allowed", *ARRAYS, "data.allow_leaks=true"), "train")) == 8


def test_segments_that_share_frames_are_copies_and_others_are_not():
    write_arrays(["x", "y"])
    rows = ["x,a,0,3,train", "x,b,3,6,train", "x,a,5,8,val", "y,b,0,4,train", "y,b,4,8,val"]
    table("rows.csv", "path,label,start,end,split", *rows)
    run = train("run", *ARRAYS, "data.annotations=rows.csv", "data.fps=1", "clip=row")
    trained = [(item["path"], item["first"]) for item in lines(run / "items.jsonl") if item["split"] == "train"]
    assert trained == [("x.npy", 0), ("y.npy", 0)]


def test_no_dataset_of_a_mix_trains_on_what_another_validates(nest):
    for root in ("one", "two"):
        write_arrays(in_classes(5), root)
    shutil.copytree("one", "two", dirs_exist_ok=True, copy_function=lambda old, new: shutil.copy(old, f"{new}.npy"))
    kind = {"_target_": "pipeline.catalog.sources.descriptors.Descriptors"}
    nest(one=kind | {"root": "one"}, two=kind | {"root": "two"})
    run = train("run", "experiment=descriptors", "data=mine", "model=linear", "epochs=1")
    trained, validated = ({Path(path).read_bytes() for path in paths_in(run, split)} for split in ("train", "val"))
    assert not trained & validated
    assert len(trained | validated) == 20


def test_a_group_or_a_recording_on_both_sides_of_given_splits_stops_the_run():
    write_arrays([f"{name}_c{part}" for name in ("p", "q") for part in (1, 2)])
    rows = ["p_c1,a,train,anna", "p_c2,a,val,anna", "q_c1,a,train,ben", "q_c2,a,train,ben"]
    table("rows.csv", "path,label,split,group", *rows)
    options = [*ARRAYS, "data.annotations=rows.csv", "model=none"]
    assert '"anna": p_c1.npy is in train, and p_c2.npy in val' in refusal("train", *options)
    assert "data.group_parts=false" in refusal("check", *options, "data.columns.group=none")
    assert paths_in(train("run", *options, "data.columns.group=none", "data.group_parts=false"), "val") == {"p_c2.npy"}


@pytest.mark.parametrize(
    "name, header",
    [
        ("metadata.csv", "file_name,label,split,group"),
        ("Metadata.csv", "File_Name;Label;Split;Group"),
        ("metadata.csv", "filename,class,split,group"),
        ("metadata.csv", "file_name,note,split,group"),
    ],
)
def test_metadata_gives_its_splits_and_groups_though_the_folders_give_the_classes(name, header):
    write_arrays(in_classes(12))
    rows = [f"{x}/{n}.npy,{x},{'test' if n > 9 else 'train'},{x}{n // 2}" for x in "ab" for n in range(12)]
    table(f"data/{name}", header, *(row.replace(",", ";" if ";" in header else ",") for row in rows))
    trained, validated, tested = loaded(*ARRAYS)
    assert tested == {f"{name}.npy" for name in in_classes(2, start=10)}
    assert len(trained) == 16 and len({(path[0], int(path[2]) // 2) for path in validated}) == 2


def test_a_deeplabcut_projects_videos_stay_whole():
    for video in range(3):
        Path(f"dlc/labeled-data/day{video}").mkdir(parents=True)
        rows = ["scorer,a,a", "bodyparts,nose,nose", "coords,x,y"]
        for number in range(5):
            Image.new("RGB", (16, 16), (video, number, 0)).save(f"dlc/labeled-data/day{video}/img{number}.png")
            rows.append(f"labeled-data/day{video}/img{number}.png,5,6")
        table(f"dlc/labeled-data/day{video}/CollectedData_a.csv", *rows)
    trained, validated = loaded("experiment=keypoints", "data.root=dlc", splits=("train", "val"))
    assert (len(trained), len(validated), len({Path(path).parent for path in validated})) == (10, 5, 1)


@pytest.mark.parametrize("dataset", ["ucf101", "hmdb51"])
def test_a_published_test_list_is_the_test_split(dataset):
    names = {path.relative_to(PARTS).as_posix() for path in PARTS.glob("*/*")}
    tests = {name for name in names if "g03" in name}
    Path("lists").mkdir()
    table("lists/classInd.txt", "1 Jump", "2 Wave")
    table("lists/trainlist01.txt", *sorted(names - tests))
    table("lists/testlist01.txt", *sorted(tests))
    for label in ("Jump", "Wave"):
        rows = [f"{Path(name).name} {1 + (name in tests)}" for name in names if label in name]
        table(f"lists/{label.lower()}_test_split1.txt", *rows)
    trained, validated, tested = loaded(f"data={dataset}", f"data.root={PARTS}", "data.annotations=lists")
    assert tested == tests and validated and trained | validated == names - tests


def test_hmdb51_is_taken_as_published_though_a_film_is_on_both_sides():
    names = [f"film{film}_wave_u_{number}.avi" for film in range(5) for number in range(2)]
    Path("clips").mkdir()
    for name, video in zip(names, sorted(PARTS.glob("*/*"))):
        shutil.copy(video, f"clips/{name}")
    table("wave_test_split1.txt", *(f"{name} {1 + (name == names[0])}" for name in names))
    trained, validated, tested = loaded("data=hmdb51", "data.root=clips", "data.annotations=wave_test_split1.txt")
    assert tested == {names[0]} and not {name[:5] for name in trained} & {name[:5] for name in validated}


def test_validation_has_nothing_that_trained_the_first_weights_or_those_before_them():
    write_arrays(in_classes(10))
    first = train("first", *ARRAYS, "data.val_fraction=0.6")
    second = train("second", *ARRAYS, "data.split_seed=1", "data.val_fraction=0.4", "model.weights=first")
    seen = paths_in(first, "train") | paths_in(second, "train")
    shutil.rmtree(first)
    third = train("third", *ARRAYS, "data.split_seed=2", "model.weights=second")
    assert len(paths_in(third, "val")) == 4 and not paths_in(third, "val") & seen
    shutil.rmtree(second)
    clipline("replay", train(third, *ARRAYS, "data.split_seed=2", "epochs=2", "resume=auto"))
    assert "none for validation" in refusal(
        "train", *ARRAYS, "model.weights=" + str(train("all", *ARRAYS, "data.val_fraction=0"))
    )


def test_a_given_validation_split_that_trained_the_first_weights_stops_the_run():
    write_arrays(in_classes(5))
    train("first", *ARRAYS)
    write_arrays(in_classes(2, "train/"), "other")
    shutil.copytree("data", "other/val")
    message = refusal("train", *ARRAYS, "data.root=other", "model.weights=first", "hydra.run.dir=second")
    assert "trained on 8 validation items" in message and not Path("second").exists()


def test_a_head_is_not_validated_on_features_of_items_that_trained_their_extractor():
    write_arrays(in_classes(10))
    first = train("first", *ARRAYS)
    clipline("extract", "features", "--from", first)
    head = train("head", *ARRAYS, "data.root=features", "clip=row", "data.split_seed=5")
    assert {path.removesuffix(".npy") for path in paths_in(head, "val")} == paths_in(first, "val")


def test_evaluate_scores_no_training_item_unless_it_is_asked_to():
    write_arrays(in_classes(10))
    run = train("run", *ARRAYS)
    shutil.copytree("data", "moved")
    write_arrays(in_classes(10, start=10))
    new = {f"{name}.npy" for name in in_classes(10, start=10)}
    assert scored(run) == scored(run, "data.root=moved") == paths_in(run, "val")
    assert scored(run, "data.root=data") == paths_in(run, "val") | new
    assert read_json("scores/metrics.json")["left_out_items"] == 16
    assert len(scored(run, "--split", "all")) == 40
    assert read_json("scores/metrics.json")["trained_on_items"] == 16
    assert "data.split_seed cannot change" in refusal("evaluate", run, "data.split_seed=1")
    for path in paths_in(run, "val"):
        Path("moved", path).unlink()
    assert "100% of the val split is lost" in refusal("evaluate", run, "data.root=moved")
    assert "trained on all" in refusal("evaluate", run, "data.root=moved", "data.max_bad_fraction=1")


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("broken")])
def test_evaluate_does_not_score_the_remains_of_a_moved_validation_split(spoil):
    write_arrays(in_classes(25))
    run = train("run", *ARRAYS)
    shutil.copytree("data", "moved")
    for path in sorted(paths_in(run, "val"))[:4]:
        spoil(Path("moved", path))
    assert "40%" in refusal("evaluate", run, "data.root=moved")


def test_added_validation_files_do_not_hide_lost_ones():
    write_arrays([*in_classes(2, "train/"), *in_classes(2, "val/")])
    run = train("run", *ARRAYS)
    Path("data/val/a/0.npy").unlink()
    write_arrays(["val/a/new"])
    assert "25% of the val split is lost" in refusal("evaluate", run)


def test_a_checkpoint_knows_its_training_items_wherever_it_lies():
    write_arrays(in_classes(10))
    first = train("first", *ARRAYS, "data.val_fraction=0.5")
    other = train("other", *ARRAYS, "data.val_fraction=0.5", "data.split_seed=3")
    unseen = paths_in(first, "val") & paths_in(other, "val")
    assert scored(other, "--checkpoint", first / "checkpoints/best.pt") == unseen != paths_in(other, "val")
    validated = paths_in(first, "val")
    shutil.move(first / "checkpoints/best.pt", "kept.pt")
    shutil.rmtree(first)
    assert scored(other, "--checkpoint", "kept.pt") == unseen
    assert paths_in(train("second", *ARRAYS, "data.split_seed=3", "model.weights=kept.pt"), "val") < validated


def test_a_guess_at_recordings_that_upsets_the_validation_share_stops_the_run():
    write_arrays(
        [f"{x}/{camera}_{n:04}" for x in "ab" for camera, count in [("IMG", 58), ("DSC", 2)] for n in range(count)]
    )
    options = [*ARRAYS, "model=none"]
    assert "data.group_parts=false" in refusal("train", *options)
    assert len(paths_in(train("run", *options, "data.group_parts=false"), "val")) == 24


def test_a_group_stays_on_one_side_across_a_mix(nest):
    kind = {"_target_": "pipeline.catalog.sources.descriptors.Descriptors"}
    people = {"one": range(10), "two": range(7, 40)}
    for root, names in people.items():
        write_arrays(list(map(str, names)), root)
        table(f"{root}.csv", "path,label,group", *(f"{name},a,{name}" for name in names))
    nest(**{root: kind | {"root": root, "annotations": f"{root}.csv", "val_fraction": 0.4} for root in people})
    for seed in range(3):
        options = ["experiment=descriptors", "data=mine", f"+data.sources.one.split_seed={seed}"]
        trained, validated = (
            {Path(path).stem for path in paths} for paths in loaded(*options, splits=["train", "val"])
        )
        assert not trained & validated and len(trained | validated) == 40
    table("one.csv", "path,label,group,split", "8,a,8,train", "9,a,9,val")
    table("two.csv", "path,label,group,split", "9,a,9,train", "10,a,10,val")
    assert 'The group "9"' in refusal("train", "experiment=descriptors", "data=mine")


def test_large_files_that_differ_only_in_the_middle_are_no_copies():
    for number, name in enumerate([*in_classes(1, "train/"), *in_classes(1, "val/")]):
        Path("data", name).parent.mkdir(parents=True)
        np.save(f"data/{name}.npy", np.pad(np.full((1, 4), number, np.float32), ((5000, 5000), (0, 0))))
    run = train("run", *ARRAYS)
    assert len({item["fingerprint"] for item in lines(run / "items.jsonl")}) == 4


def test_copies_and_features_keep_their_metadata_and_are_known_as_what_they_were_made_from(own_videos):
    names = sorted(path.relative_to(own_videos).as_posix() for path in own_videos.glob("*/*"))
    splits = dict(zip(names, ["train", "val", "test"] * 4))
    table(own_videos / "metadata.csv", "file_name,split", *(f"{name},{split}" for name, split in splits.items()))
    small = ["data=folder", "epochs=1", "collate.size=16", "model.width=4", "sampler.clips_per_video=1"]
    run = train("run", *small, f"data.root={own_videos}")
    clipline("prepare", own_videos, "copy", "--short-side", 32)
    assert loaded("data=folder", "data.root=copy")[2] == {name for name in names if splits[name] == "test"}
    Path("copy/metadata.csv").unlink()
    assert scored(run, "data.root=copy") == set(names) - paths_in(run, "train")
    for folder, views in [("features", 1), ("others", 2)]:
        clipline("extract", folder, "--from", run, ALONE, "--views", views)
    head = train("head", *ARRAYS, "data.root=features", "clip=row")
    assert {path.removesuffix(".npy") for path in paths_in(head, "train")} == paths_in(run, "train")
    clipline("extract", "untrained", *small, f"data.root={own_videos}", ALONE)
    assert "Another network" in refusal("evaluate", head, "data.root=untrained")


def test_features_are_not_split_without_the_table_that_grouped_their_items(capsys):
    write_arrays(in_classes(10))
    table("rows.csv", "path,label,who", *(f"{name},{name[0]},{int(name[2]) // 2}" for name in in_classes(10)))
    options = [*ARRAYS, "data.annotations=rows.csv", "data.columns.group=who", ALONE]
    clipline("extract", "features", *options)
    advised = shlex.split(capsys.readouterr().out.rpartition("To train on them:")[2])
    assert "data.annotations=" in refusal("train", *ARRAYS, "data.root=features", "clip=row")
    head = train("head", *advised, "epochs=1")
    assert len({int(path[2]) // 2 for path in paths_in(head, "val")}) == 1
    clipline("extract", "again", *options, "--views", 2)
    assert scored(head, "data.root=again") == paths_in(head, "val")


def test_a_run_remembers_the_groups_that_it_trained_on():
    write_arrays(in_classes(10))
    for name, numbers in [("first", range(5)), ("second", range(5, 10))]:
        table(f"{name}.csv", "path,label,group", *(f"{x}/{n},{x},{x}{n % 5}" for x in "ab" for n in numbers))
    run = train("run", *ARRAYS, "data.annotations=first.csv")
    assert "trained on the group" in refusal("evaluate", run, "data.annotations=second.csv")
    later = train("later", *ARRAYS, "data.annotations=second.csv", "data.split_seed=4", "model.weights=run")
    assert {f"{path[:2]}{int(path[2]) - 5}.npy" for path in paths_in(later, "val")} == paths_in(run, "val")
