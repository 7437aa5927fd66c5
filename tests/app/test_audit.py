"""Faults are planted, found and mended, and training goes on."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.copies import KINDS, write_copy
from pipeline.video.encode import write_video
from tests.helpers import clipline, lines, paths_in, read_json, refusal, snapshot, summary, table_rows, train
from tests.training.test_distributed import on_ranks

ON_TABLE = ["experiment=descriptors", "data.root=data", "data.annotations=table.csv", "model=linear", "clip=row"]
ON_TABLE += ["optimizer.lr=0.1", "sampler.clips_per_video=2", "epochs=3"]
NAMES = ["=b", "c", "d"]


def write_points(count, classes=3, start=0):
    """Item n lies near corner n mod `classes`."""
    Path("data").mkdir(exist_ok=True)
    for number in range(start, start + count):
        row = 3 * np.eye(4)[[number % classes]] + 0.3 * np.random.RandomState(number).randn(1, 4)
        np.save(f"data/n{number}x.npy", row.astype(np.float32))


def write_table(labels):
    Path("table.csv").write_text("path,label\n" + "".join(f"n{n}x.npy,{label}\n" for n, label in labels.items()))


def top(folder, count):
    return {row["path"]: row["suggested"] for row in table_rows(f"{folder}/audit/labels.csv")[:count]}


@pytest.fixture
def planted():
    write_points(45)
    write_table({n: NAMES[(n + (n < 6)) % 3] for n in range(45)})
    shutil.copy("table.csv", "first.csv")
    return {f"n{n}x.npy": NAMES[n % 3].replace("=", "'=") for n in range(6)}


def test_the_wrong_labels_come_first_with_the_right_ones_beside_them(planted, capsys):
    run = train("run", *ON_TABLE)
    assert planted.keys() & paths_in(run, "val") and planted.keys() & paths_in(run, "train")
    before = snapshot(Path("data")), Path("table.csv").read_bytes()
    clipline("audit", run)
    assert top(run, 6) == planted and len(top(run, 99)) == 45
    assert before == (snapshot(Path("data")), Path("table.csv").read_bytes())

    Path("run/audit/labels.csv").write_text("my notes")
    write_table({n: NAMES[(n + (0 < n < 6)) % 3] for n in range(45)})
    clipline("audit", run)
    assert "n0x.npy" not in top(run, 99) and "1 items are not judged" in capsys.readouterr().out
    assert Path("run/audit/labels.csv.1.bak").read_text() == "my notes"


def test_folds_judge_each_item_by_the_run_that_did_not_train_on_it(planted):
    clipline(
        "train", "-m", *ON_TABLE, "data.val_fraction=0.5", "data.fold=0,1", "loader.num_workers=0", "hydra.sweep.dir=s"
    )
    clipline("audit", "s")
    predictions = [line for job in "01" for line in lines(f"s/{job}/predictions.jsonl")]
    truth = {line["path"]: 1 - line["scores"][line["label"]] for line in predictions}
    assert {row["path"]: float(row["score"]) for row in table_rows("s/audit/labels.csv")} == pytest.approx(
        truth, abs=1e-5
    )
    assert top("s", 6) == planted


def test_tags_and_numbers_are_judged_too():
    write_points(45)
    write_table({n: "cde"[n % 3] + (";all" if n != 7 else "") for n in range(45)})
    clipline("audit", train("tags", *ON_TABLE, "task=multilabel"))
    assert top("tags", 1) == {"n7x.npy": "all;d"}
    write_table({n: -10.5 * (n % 3 if n != 8 else 0) for n in range(45)})
    clipline("audit", train("numbers", *ON_TABLE, "task=regression", "epochs=6"))
    assert top("numbers", 1).keys() == {"n8x.npy"} and float(top("numbers", 1)["n8x.npy"]) == pytest.approx(-21, abs=4)


def test_a_model_that_has_learnt_nothing_is_said_to(planted, capsys):
    for rate, is_weak in [(0, True), (0.1, False)]:
        write_table({n: NAMES[n % 3] for n in range(45)})
        clipline("audit", train(f"run{rate}", *ON_TABLE, f"optimizer.lr={rate}"))
        assert ("too little" in "".join(capsys.readouterr())) == is_weak


@pytest.mark.slow
def test_the_numbers_of_each_item_add_up_over_ranks_and_a_resume(planted):
    on_ranks(2, train, "run", *ON_TABLE, "epochs=2")
    run, plain = train("run", *ON_TABLE, "resume=auto"), train("plain", *ON_TABLE)
    stats, truth = (torch.load(folder / "checkpoints/last.pt")["items"] for folder in (run, plain))
    torch.testing.assert_close(stats, truth, atol=1e-4, rtol=1e-4)
    assert stats["train"]["count"].tolist() == [6] * 36 and stats["val"]["count"].tolist() == [3] * 9
    logged = sum(line["loss"] * line["clips"] for line in lines(run / "metrics.jsonl") if "lr" in line)
    assert stats["train"]["loss"].sum() == pytest.approx(logged)


def test_a_mended_table_goes_on_from_all_that_was_learnt(planted, capsys):
    options = [*ON_TABLE, "callbacks=[ema,early_stopping]"]
    parent = train("parent", *options)
    clipline("audit", parent)
    labels = {row["path"]: row["suggested"].lstrip("'") for row in table_rows(parent / "audit/labels.csv")}
    write_points(12, start=45)
    write_table({n: labels.get(f"n{n}x.npy", NAMES[n % 3]) for n in range(57) if n != 20})
    advice = re.search(r"continue_from=\S+", refusal("train", *options, f"resume={parent}"))[0]
    child = train("child", *options, advice, "epochs=1")
    assert all(
        text in capsys.readouterr().out + read_json(child / "run.json")["notes"][-1]
        for text in ("Labels changed: 6", "validation: 1, such as n20x")
    )
    assert (
        summary(child)["val_top1"] == 1 >= summary(parent)["val_top1"]
        and summary(child)["val_loss"] < summary(parent)["val_loss"]
    )
    for split in ("train", "val"):
        assert paths_in(parent, split) - {"n20x.npy"} < paths_in(child, split)
    stored = torch.load(child / "checkpoints/last.pt")
    steps = summary(parent)["steps"] + summary(child)["steps"]
    assert stored["optimizers"]["main"][0]["step"] == stored["callbacks"]["ema"]["steps"] == steps

    clipline("replay", parent, "data.annotations=first.csv")
    shutil.rmtree(parent)
    train(child, *options, "resume=auto", "epochs=2")
    clipline("replay", child)
    assert read_json(child / "run.json")["continued_from"] == str(parent.absolute())


def test_heads_are_matched_by_the_names_of_their_classes(planted):
    options = [*ON_TABLE, "callbacks=[ema]"]
    before = torch.load(train("parent", *options) / "checkpoints/last.pt")
    write_table({n: ["c", "d", "e"][n % 3] for n in range(45)})
    frozen = ["optimizer.lr=0", "optimizer.betas=[0.999999,0.999999]", "epochs=1", "steps_per_epoch=1"]
    after = torch.load(train("child", *options, "continue_from=parent", *frozen) / "checkpoints/last.pt")
    old, new = (each["networks"]["network"]["head.1.weight"] for each in (before, after))
    assert new[:2].equal(old[1:]) and not new[2].equal(old[0])
    old, new = (each["optimizers"]["main"][0]["exp_avg"] for each in (before, after))
    torch.testing.assert_close(new[:2], old[1:])

    assert "model was" in refusal("train", *options, "continue_from=parent", "model=mlp")
    assert "keep their splits" in refusal("train", *options, "continue_from=parent", "data.fold=1")
    assert "another folder" in refusal(
        "train", *options, "continue_from=parent", "resume=parent", "data.annotations=first.csv"
    )


def test_a_scale_that_a_typo_has_spoilt_is_measured_again():
    write_points(45)
    options = [*ON_TABLE, "task=regression", "callbacks=[ema]", "data.val_fraction=0"]
    write_table({n: n % 3 for n in range(45)} | {0: 20_000})
    for number in range(1, 45, 4):
        np.save(f"data/n{number}x.npy", np.full((1, 4), -9999, np.float32))
    train("parent", *options)
    write_points(45)
    write_table({n: n % 3 for n in range(45)})
    kept = torch.load(
        train("kept", *options, "model.weights=parent", "model.standardize=false") / "checkpoints/last.pt"
    )
    again = train("again", *options, "model.standardize=false", "continue_from=kept")
    torch.testing.assert_close(torch.load(again / "checkpoints/last.pt")["model"]["std"], kept["model"]["std"])
    stored = torch.load(train("child", *options, "continue_from=parent") / "checkpoints/last.pt")["model"]
    assert stored["head.units.deviation"] == pytest.approx(np.std([0, 1, 2])) and stored["std"].max() < 3


def test_what_any_ancestor_trained_on_is_never_validated_even_in_another_format(planted):
    options = [*ON_TABLE, "epochs=1"]
    trained = sorted(paths_in(train("first", *options), "train"))
    write_table({n: NAMES[n % 3] for n in range(45) if f"n{n}x.npy" not in trained[:20]})
    train("second", *options, "continue_from=first")
    for path in Path("data").glob("*.npy"):
        torch.save(torch.from_numpy(np.load(path)), path.with_suffix(".pt"))
        path.unlink()
    write_points(15, start=45)
    write_table({n: NAMES[n % 3] for n in range(60)})
    validated = paths_in(train("third", *options, "continue_from=second"), "val")
    assert not {path.replace(".pt", ".npy") for path in validated} & {*trained} and len(validated) == 12


def test_mixup_does_not_make_right_labels_look_wrong(planted):
    clipline("audit", train("run", *ON_TABLE, "task.mixup_alpha=1", "epochs=8", "batch_size=6"))
    rows = table_rows("run/audit/labels.csv")
    assert {row["path"] for row in rows if row["label"] != row["suggested"]} == planted.keys()


def test_a_file_of_infinities_is_named_wherever_it_is(planted):
    run = train("run", *ON_TABLE, "epochs=1")
    first = lines(run / "mappings/train/rank0.jsonl")[0]["clips"][0]["path"]  # whose batch gives the normalisation
    np.save(f"data/{first}", np.full((1, 4), np.inf, np.float32))
    assert first in refusal("train", *ON_TABLE) and first in refusal("predict", run, f"data/{first}")


@pytest.mark.parametrize(
    ("value", "overrides", "said"),
    [
        (
            np.inf,
            [],
            r'values of step \d+ are at fault:\n  n4x.npy \(frames 0 to 0\) has inf in "inputs"\n(  n4x.*\n)?Mend',
        ),
        (
            np.nan,
            ["optimizer=sgd", "optimizer.lr=1e30", "model=mlp"],
            "the weights are at fault",
        ),  # NaN is a missing value
    ],
)
def test_a_loss_that_is_not_finite_says_what_is_at_fault(planted, value, overrides, said):
    for number in range(45) if np.isnan(value) else [4]:
        np.save(f"data/n{number}x.npy", np.array([[value, number, 0, 0]], np.float32))
    assert re.search(said, refusal("train", *ON_TABLE, "data.val_fraction=0", "loader.num_workers=0", *overrides))


def write_camera(path, walk):
    """One fixed, busy scene, through which a small dark figure walks its own way."""
    scene = np.random.RandomState(0).randint(60, 200, (12, 16, 3), np.uint8).repeat(6, 0).repeat(6, 1)
    begin, end = np.random.RandomState(walk).uniform(5, 55, (2, 2))
    frames = np.repeat(scene[None], 50, axis=0)
    for frame, (y, x) in zip(frames, np.linspace(begin, end, 50).astype(int)):
        frame[y : y + 14, x : x + 8] = 10
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_video(Path(path), frames, np.arange(50) / 25)


@pytest.mark.slow
def test_near_copies_are_found_and_kept_together_but_not_other_moments_of_one_camera(capsys):
    pairs = set()
    for number, kind in enumerate([*KINDS, None, None]):
        original = f"{'ab'[number % 2]}/walk{number}.mp4"
        write_camera(f"data/{original}", number)
        if kind:
            pairs.add((f"{original[0]}/<{kind}>.mp4", original))
            write_copy(
                Path("data", original), Path("data", original[0], f"<{kind}>.mp4"), kind, np.random.RandomState(0)
            )
    options = ["data=folder", "data.root=data", "collate.size=8", "model.width=2", "epochs=1", "data.val_fraction=0.4"]
    clipline("audit", train("run", *options))
    rows = table_rows("run/audit/duplicates.csv")
    assert {(row["path"], row["other"]) for row in rows} == pairs
    assert rows[0]["split"] != rows[0]["other_split"]
    page = Path("run/audit/report.html").read_text()
    assert page.count("<img") == 14 + 2 * 6 and "&lt;all&gt;" in page

    clipline("check", *options)
    from_audit, from_check = (
        shlex.split(text)[0] for text in re.findall(r"add: (.*data.copies=.*)", capsys.readouterr().out)
    )
    assert from_audit in refusal("train", *options, "continue_from=run")
    for name, more in [("new", [from_check]), ("child", [from_audit, "continue_from=run"])]:
        validated = paths_in(train(name, *options, *more), "val")
        assert validated and all((one in validated) == (other in validated) for one, other in pairs)
    assert not validated & paths_in("run", "train")
    shutil.rmtree("run/audit")
    clipline("replay", "child")
    train("child", *options, from_audit, "resume=auto")

    given = [f"{one},{one[0]},val\n{other},{other[0]},train\n" for one, other in sorted(pairs)[:2]]
    Path("table.csv").write_text("".join(["path,label,split\n", *given, "a/walk6.mp4,a,train\nb/walk7.mp4,b,train"]))
    assert paths_in(train("given", *options, "data.annotations=table.csv", from_check), "train") == {
        "a/walk6.mp4",
        "b/walk7.mp4",
    }
