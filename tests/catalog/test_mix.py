import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.app.config import CONF
from pipeline.catalog.mix import join
from pipeline.mappings import read_steps
from pipeline.sampling import Dense, PerVideo, Schedule, Stream
from pipeline.sampling.shares import InShares
from pipeline.video import VideoReader
from pipeline.video.synthetic import frame_number
from tests.helpers import clipline, lines, made_up_catalog, refusal, summary, train
from tests.sampling.test_orders import assert_no_early_repeat, drawn


@pytest.fixture
def mix(videos):
    for name, classes in {"studio": ["down", "left", "up"], "wild": ["right", "up"]}.items():
        for each in classes:
            shutil.copytree(videos / each, f"{name}/{each}")
    return ["data=mix", "data.roots=[studio,wild]", "data.weights=[1,3]", "batch_size=4", "collate.size=16", "epochs=2"]


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 9)), min_size=1, max_size=4),
    st.integers(1, 9),
    st.sampled_from([PerVideo(clips_per_video=2), Stream(window=4, lanes=2)]),
)
def test_shares_hold_all_along_and_each_part_has_its_own_passes(parts, batch_size, within):
    catalog = join(
        {str(i): replace(made_up_catalog([5] * size), reader=VideoReader()) for i, (size, _) in enumerate(parts)}, ["0"]
    )
    shares = np.array([share for _, share in parts], float)
    schedule = Schedule(catalog, InShares(within=within, shares=list(shares)), Dense(frames=1), batch_size=batch_size)
    clips = drawn(schedule, range(40))
    assert_no_early_repeat(clips, [5] * len(catalog))
    for share, items in zip(shares / shares.sum(), catalog.parts().values()):
        own = [item for item, _ in clips if item in items]
        assert abs(len(own) - share * len(clips)) < len(parts)
        each = 2 if isinstance(within, PerVideo) else 5
        for begin in range(0, len(own) - each * len(items) + 1, each * len(items)):
            assert Counter(own[begin : begin + each * len(items)]) == dict.fromkeys(items, each)


def test_a_mix_matches_classes_by_name_and_names_each_clips_source(mix, tmp_path):
    with pipeline.DataLoader(pipeline.compose(*mix, "cache=shared")) as loader:
        assert loader.classes == ["down", "left", "right", "up"]
        for batch in loader:
            assert sorted(batch["source"]) == ["studio", "wild", "wild", "wild"]
            for row, clip in enumerate(batch["receipt"].clips):
                source, name, _ = clip["path"].split("/")
                assert (source, name) == (batch["source"][row], loader.classes[batch["labels"][row]])
                assert (clip["source"], frame_number(batch["inputs"][row, 0])) == (source, clip["frames"][0])


def test_validation_is_reported_for_each_source_and_the_run_replays(mix, tmp_path, capsys):
    run = train("run", *mix, report=True)
    assert {clip["source"] for step in read_steps(run) for clip in step.clips} == {"studio", "wild"}
    for name in ("studio", "wild"):
        right = [
            each["label"] == each["prediction"]
            for each in lines(run / "predictions.jsonl")
            if each["path"].startswith(name)
        ]
        assert summary(run)[f"val_top1/{name}"] == pytest.approx(np.mean(right))
    assert summary(run)["val_loss"] == pytest.approx(
        (3 * summary(run)["val_loss/studio"] + 2 * summary(run)["val_loss/wild"]) / 5
    )
    clipline("replay", run)
    clipline("check", *mix)
    clipline("predict", run, "wild/up/000.mp4")
    clipline("evaluate", run, "--output", "out")
    assert "top1/wild" in json.loads((tmp_path / "out/metrics.json").read_text())
    assert "data.weights was" in refusal("train", *mix, "data.weights=[1,1]", "resume=auto", "hydra.run.dir=run")


def test_yaml_can_nest_any_sources(mix, tmp_path, monkeypatch):
    (tmp_path / "wild.csv").write_text("path,label\nright/000.mp4,up\nup/001.mp4,other\n")
    monkeypatch.setattr("pipeline.app.launch.CONF", shutil.copytree(CONF, tmp_path / "conf"))
    (tmp_path / "conf/data/mine.yaml").write_text(
        "_target_: pipeline.catalog.mix.Mix\nsources:\n  a: {_target_: pipeline.catalog.Videos, root: studio}\n"
        "  b: {_target_: pipeline.catalog.Videos, root: wild, annotations: wild.csv, short_side: 32, pixels: yuv}\n"
    )
    run = train("run", "data=mine", "epochs=1", "collate.size=16", "sampler=buckets")
    assert summary(run)["classes"] == ["down", "left", "other", "up"]
    monkeypatch.chdir(run)
    clipline("replay", ".")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.weights=[1]", "Give one each"),
        ("sampler=buckets", "Leave it out"),
        ("data.roots=[studio,wild/up]", "has no labels"),
        ("data.roots=[]", "data.roots=[a,b]"),
    ],
)
def test_a_mistake_gets_a_message(mix, change, message):
    assert message in refusal("train", *mix, change)
