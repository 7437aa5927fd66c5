import multiprocessing
import shutil
import signal
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.catalog.sources.descriptors import Descriptors
from pipeline.reporting.sections.most_drawn import most_drawn
from pipeline.runs.folder import Run
from pipeline.training import loop
from tests.helpers import LOADERS, clipline, lines, losses, refusal, train, weights
from tests.training.test_distributed import on_ranks
from tests.training.test_resume import BEFORE_A_CHECKPOINT, interrupted


def items(batches):
    return [item for batch in batches for item in batch["receipt"].items.tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("kind", LOADERS)
def test_new_weights_hold_from_the_next_epochs_first_step_with_the_same_workers(small, kind):
    with pipeline.DataLoader(pipeline.compose(*small, "sampler=weighted", f"loader={kind}"), folder="log") as loader:
        first = list(islice(loader, 1))
        workers = set(multiprocessing.active_children())
        loader.set_weights(torch.tensor([3, 1, 0, 0, 0, 0, 0, 0]))
        assert Counter(items([*first, *loader])) == dict.fromkeys(range(8), 2)
        assert Counter(items(loader)) == {0: 12, 1: 4}
        loader.set_weights([0] * 7 + [1])
        assert Counter(items(loader)) == {7: 16}
        assert kind == "respawn" or workers == set(multiprocessing.active_children())
    clipline("replay", "log")


@pytest.mark.parametrize("folder", [None, "log"])
def test_a_loaders_state_has_its_weights_and_undoes_later_ones(small, folder):
    def new():
        return pipeline.DataLoader(pipeline.compose(*small, "sampler=weighted", "loader.num_workers=0"), folder=folder)

    before = new()
    before.set_weights(range(8))
    list(islice(before, 2))
    before.set_weights(range(8, 0, -1))
    torch.save(before.state_dict(), "state.pt")
    expected = items([*before, *before, *before])
    before.set_weights([1] + [0] * 7)
    after = new()
    after.load_state_dict(torch.load("state.pt", weights_only=True))
    assert items([*after, *after, *after]) == expected
    assert len(set(items(after))) > 1


@pytest.mark.slow
@pytest.mark.parametrize("epoch", [[], ["sampler.clips_per_video=5", "steps_per_epoch=4"]], ids=["a pass", "short"])
def test_hard_examples_are_the_same_after_two_kills_and_other_loaders(small, epoch):
    options = [*small, "callbacks=[hard_examples]", "epochs=4", "checkpoint_every=3", "resume=auto", *epoch]
    unbroken = train("unbroken", *options)
    assert interrupted("run", options, BEFORE_A_CHECKPOINT) == -signal.SIGKILL  # the next weights are on disk already
    assert interrupted("run", [*options, "loader=respawn"], (loop.Learner, "learn", 8)) == -signal.SIGKILL
    run = train("run", *options, "loader=streaming", "loader.num_workers=3")
    assert (weights(run), losses(run)) == (weights(unbroken), losses(unbroken))
    clipline("diff", run, unbroken)
    clipline("replay", run)
    clipline("replay", run, "--step", 13)
    shutil.rmtree(run / "weights")
    assert "differs at train step 4" in refusal("replay", run)


@pytest.mark.slow
def test_all_ranks_follow_the_same_weights(small):
    on_ranks(2, train, "run", *small, "callbacks=[hard_examples]", "loader=streaming", "loader.num_workers=1")
    clipline("replay", "run")


@pytest.mark.slow
def test_wrong_labels_are_among_the_most_drawn(tmp_path):
    root = Descriptors().folder()
    paths = sorted(str(path.relative_to(root)) for path in root.glob("*/*.npy"))
    wrong = set(np.random.RandomState(0).choice(paths, len(paths) // 20, replace=False))
    rows = [f"{path},{'bcda'['abcd'.index(path[0])] if path in wrong else path[0]}" for path in paths]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    options = [
        "experiment=descriptors",
        "data.annotations=labels.csv",
        "data.val_fraction=0",
        "callbacks=[hard_examples]",
    ]
    run = train("run", *options, report=True)
    top = [path for (path, _), _ in most_drawn(Run(run)).most_common(len(wrong))]
    assert len(wrong & set(top)) >= 0.75 * len(wrong)
    assert f"<td>{top[0]}</td>" in (run / "report.html").read_text()


def test_a_trainer_that_keeps_only_the_step_finds_its_weights_in_the_folder(small, caplog):
    def new():
        return pipeline.DataLoader(pipeline.compose(*small, "sampler=weighted", "loader.num_workers=0"), folder="log")

    before = new()
    list(before)
    before.set_weights([1] + [0] * 7)
    list(before)
    before.set_weights([0] * 7 + [1])  # after the step that was kept
    at_the_boundary = {"step": 4, "phases": []}  # as saved just before the first weights were set
    for state in ({"step": 4}, at_the_boundary, None):
        after = new()
        after.set_weights(range(8))  # as a script does before its trainer restores anything
        if state:
            after.load_state_dict(state)
        else:
            after.sampler.set_epoch(1)  # as Lightning does
        assert items([*after, *after]) == [0] * 32
        clipline("replay", "log")
    assert len(set(items(new()))) == 8
    assert Path("log/mappings/train/rank0.jsonl.1.bak").exists()


@pytest.mark.slow
def test_other_data_needs_no_column_of_weights(small, videos):
    rows = [f"{path.relative_to(videos)};{path.parent.name};0,{path.stem}5" for path in videos.glob("*/*")]
    Path("labels.csv").write_text("\n".join(["path;label;Weight", *rows]))
    weighted = [*small, "sampler=weighted", "sampler.column=weight", "epochs=1"]
    run = train("run", *weighted, "data.annotations=labels.csv")
    clipline("evaluate", run, "data.annotations=null", "--split", "all", "--output", "out")
    assert len(lines("out/predictions.jsonl")) == 12
    assert "sampler.column" in refusal("train", *weighted)
    assert "sampler.column" in refusal("train", *weighted, "data.annotations=labels.csv", "sampler.column=wait")
