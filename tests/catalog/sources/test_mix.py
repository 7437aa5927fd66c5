import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pipeline
from pipeline.catalog.sources.mix import join
from pipeline.runs.mapping_log import read_steps
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.variable import Variable
from pipeline.sampling.samplers.buckets import Buckets
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.samplers.stream import Stream
from pipeline.sampling.samplers.weighted import Weighted
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.shares import InShares
from pipeline.video import VideoReader
from pipeline.video.synthetic import frame_number
from tests.helpers import clipline, lines, made_up_catalog, refusal, summary, train
from tests.sampling.test_orders import assert_no_early_repeat, catalog_of, drawn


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
@pytest.mark.slow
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


def parts_of(sizes):
    """Datasets whose items have 3 to 9 frames, and are wide or tall."""
    catalogs = [catalog_of([(3 + i % 7, 9, 16 if i % 3 else 5) for i in range(size)]) for size in sizes]
    return join(dict(zip("abcd", catalogs)), [])


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 5)), min_size=1, max_size=3),
    st.integers(1, 6),
    st.sampled_from([Buckets(clips_per_video=2), Buckets(clips_per_video=2, pixels=60_000), PerVideo(block=3)]),
)
@pytest.mark.slow
def test_datasets_take_turns_where_the_sampler_makes_up_its_own_batches(parts, batch_size, within):
    (sizes, shares), clip = zip(*parts), Variable(lengths=[2, 6])
    catalog = parts_of(sizes)
    schedule = Schedule(catalog, InShares(within=within, shares=shares), clip, batch_size=batch_size)
    plans = [schedule[step] for step in range(150)]
    clips = np.concatenate([plan.items for plan in plans])
    for share, items in zip(np.divide(shares, sum(shares)), catalog.parts().values()):
        own, a_pass = [item for item in clips if item in items], within.clips_per_video * len(items)
        assert abs(len(own) - share * len(clips)) <= schedule.pass_size
        for begin in range(0, len(own) - a_pass + 1, a_pass):
            assert Counter(own[begin : begin + a_pass]) == dict.fromkeys(items, within.clips_per_video)
    most = {}
    for step in schedule.order.steps_of_largest_batches():
        shape = schedule.order.shape(step)
        most[shape] = max(most.get(shape, 0), schedule.batch_length(step))
    for plan in plans:
        shape = schedule.order.shape(plan.step)
        assert len(plan.items) == schedule.batch_length(plan.step) <= most[shape]
        assert schedule.order.reuse_until(plan.step) > plan.step
        if shape.size:
            assert set(catalog.aspects[plan.items] > 1) == {shape.size[1] > shape.size[0]}
            assert set(catalog.lengths[plan.items] >= 6) == {plan.frames.shape[1] == 6}


def test_the_shares_are_of_clips_though_one_dataset_has_smaller_batches():
    catalog = join({"short": catalog_of([(2, 9, 9)] * 50), "long": catalog_of([(8, 9, 9)] * 300)}, [])
    sampler = InShares(within=Buckets(pixels=16 * 64 * 64), shares=[7, 3])
    schedule = Schedule(catalog, sampler, Variable(lengths=[2, 8]), batch_size=4)
    clips = [item for item, _ in drawn(schedule, range(10**7, 10**7 + schedule.steps_per_pass))]
    assert abs(len(clips) - 4 * 350) <= 8
    assert abs(sum(item < 50 for item in clips) - 0.7 * len(clips)) <= 8


def test_weights_count_within_each_dataset():
    schedule = Schedule(
        parts_of([2, 3]), InShares(within=Weighted(clips_per_video=8), shares=[1, 3]), Dense(), batch_size=8
    )
    assert Counter(item for item, _ in drawn(schedule, range(5))) == {0: 5, 1: 5, 2: 10, 3: 10, 4: 10}
    schedule.set_weights([400, 100, 0, 1, 2], after=5)
    assert Counter(item for item, _ in drawn(schedule, range(5, 10))) == {0: 8, 1: 2, 3: 10, 4: 20}


@pytest.mark.parametrize("sampler", ["sampler=buckets", "sampler.block=3", "callbacks=[hard_examples]"])
@pytest.mark.slow
def test_a_mix_trains_and_replays_with_any_order(mix, sampler, capsys):
    run = train("run", *mix, sampler, "cache=ahead")
    sources = [clip["source"] for step in read_steps(run) for clip in step.clips]
    assert sources.count("wild") / len(sources) == pytest.approx(0.75, abs=0.05)
    clipline("replay", run)


def test_a_mix_matches_classes_by_name_and_names_each_clips_source(mix, tmp_path):
    with pipeline.DataLoader(pipeline.compose(*mix, "cache=shared")) as loader:
        assert loader.classes == ["down", "left", "right", "up"]
        for batch in loader:
            assert sorted(batch["source"]) == ["studio", "wild", "wild", "wild"]
            for row, clip in enumerate(batch["receipt"].clips):
                source, name, _ = clip["path"].split("/")
                assert (source, name) == (batch["source"][row], loader.classes[batch["labels"][row]])
                assert (clip["source"], frame_number(batch["inputs"][row, 0])) == (source, clip["frames"][0])


@pytest.mark.slow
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
    assert re.search(r"wild +4 +75.0% +1.88", capsys.readouterr().out)
    assert "one dataset" in refusal("extract", "features", *mix)
    clipline("predict", run, "wild/up/000.mp4")
    clipline("evaluate", run, "--output", "out")
    assert "top1/wild" in json.loads((tmp_path / "out/metrics.json").read_text())
    assert "data.weights was" in refusal("train", *mix, "data.weights=[1,1]", "resume=auto", "hydra.run.dir=run")


def videos_in(root, **keys):
    return {"_target_": "pipeline.catalog.Videos", "root": root, **keys}


def test_a_dataset_gives_the_same_batches_as_an_archive_or_under_another_name(mix):
    shutil.make_archive("studio", "tar", "studio")
    shutil.copytree("wild", "copy")
    found = []
    for roots in ("studio,wild", "studio.tar,copy"):
        loader = pipeline.DataLoader(pipeline.compose(*mix, f"data.roots=[{roots}]", "loader.num_workers=0"))
        found.append([batch["inputs"].numpy().tobytes() for batch in loader])
    assert found[0] == found[1]
    assert loader.items[0].startswith("studio/down/")


def test_images_and_videos_train_together_and_either_can_be_labelled(mix, nest, capsys):
    for name in ("up", "still"):
        Path("pictures", name).mkdir(parents=True)
        for number in range(2):
            Image.new("RGB", (30, 50), (40 * number, 9, 9)).save(f"pictures/{name}/{number}.png")
    nest(a=videos_in("studio"), b={"_target_": "pipeline.catalog.sources.pictures.Images", "root": "pictures"})
    run = train(
        "run", "data=mine", "sampler=buckets", "clip=variable", "clip.lengths=[1,9]", "collate.size=16", "epochs=1"
    )
    shapes = {(clip["source"], len(clip["frames"])) for step in read_steps(run) for clip in step.clips}
    assert (shapes, summary(run)["padded_clips"]) == ({("a", 9), ("b", 1)}, 0)
    for path in ("pictures/up/0.png", "wild/up/000.mp4"):
        assert [each["path"] for each in pipeline.load(run).predict(path)] == [path]


def test_generated_samples_mix_with_files_on_any_ranks(nest):
    Path("files/0").mkdir(parents=True)
    np.save("files/0/only.npy", np.ones((20, 8), np.float32))
    generated = {
        "_target_": "pipeline.catalog.sources.generated.Generated",
        "items": 2,
        "length": 20,
        "val_fraction": 0,
    }
    nest(files={"_target_": "pipeline.catalog.Descriptors", "root": "files"}, made=generated)
    config = pipeline.compose(
        "experiment=descriptors", "data=mine", "batch_size=12", "loader.num_workers=0", "+data.same_numbers=true"
    )
    whole, *shares = (
        next(iter(pipeline.DataLoader(config, rank=rank, world_size=ranks)))["inputs"]
        for rank, ranks in [(0, 1), (0, 2), (1, 2)]
    )
    assert np.array_equal(whole, np.concatenate(shares))


def test_a_key_that_reaches_no_source_is_refused(mix, nest):
    nest(a=videos_in("studio"), b=videos_in("wild"))
    assert "data.sources.NAME.short_side" in refusal("check", "data=mine", "+data.short_side=32")


@pytest.mark.parametrize("shares", ["[1,2]", "null"])
@pytest.mark.slow
def test_yaml_can_nest_any_sources(mix, nest, monkeypatch, shares):
    Path("wild.csv").write_text("path,label\nright/000.mp4,up\nup/001.mp4,other\n")
    nest(a=videos_in("studio"), b=videos_in("wild", annotations="wild.csv", short_side=32, pixels="yuv"))
    run = train("run", "data=mine", f"data.weights={shares}", "epochs=1", "collate.size=16", "sampler=buckets")
    assert summary(run)["classes"] == ["down", "left", "other", "up"]
    monkeypatch.chdir(run)
    clipline("replay", ".")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.weights=[1]", "Give one each"),
        ("data.weights=[1,0]", "greater than 0"),
        ("data.roots=[studio,wild/up]", "has no labels"),
        ("data.roots=[]", "data.roots=[a,b]"),
    ],
)
def test_a_mistake_gets_a_message(mix, change, message):
    assert message in refusal("train", *mix, change)
