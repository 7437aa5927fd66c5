from collections import defaultdict
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.runs.mapping_log import read_steps
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.curricula.base import Grid
from pipeline.sampling.curricula.order import CurriculumOrder
from pipeline.sampling.curricula.stock import Multigrid, Stages
from pipeline.sampling.samplers.lanes import Lanes
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule
from tests.helpers import clipline, lines, made_up_catalog, refusal, train, weights
from tests.training.test_methods import killed_and_resumed

LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=12)
STAGES = ["curriculum=stages", "curriculum.stages=[{until: 0.5, frames: 4, size: 8, batch_size: 10}, {until: 1}]"]


@given(LENGTHS, st.integers(1, 6), st.integers(1, 3), st.integers(1, 4), st.integers(0, 9))
def test_each_lane_goes_through_whole_items_in_order_and_stays_on_its_rank(lengths, batch_size, stride, ranks, number):
    schedule = Schedule(made_up_catalog(lengths), Lanes(), Dense(frames=4, stride=stride), batch_size=batch_size)
    lanes, rank_of = defaultdict(list), {}
    for step in range(number * schedule.steps_per_pass, (number + 1) * schedule.steps_per_pass):
        plan = schedule[step]
        shares = [plan.slots(rank, ranks, schedule.order.lanes) for rank in range(ranks)]
        assert [slot for share in shares for slot in share] == list(range(schedule.batch_length(step)))
        for rank, slot in ((rank, slot) for rank, share in enumerate(shares) for slot in share):
            assert rank_of.setdefault(slot, rank) == rank
            lanes[slot].append((int(plan.items[slot]), int(plan.frames[slot, 0])))
    visited = []
    for clips in lanes.values():
        items = list(dict.fromkeys(item for item, _ in clips))
        starts = {item: range(0, max(lengths[item] - 3 * stride, 1), 4 * stride) for item in items}
        assert clips == [(item, start) for item in items for start in starts[item]]
        visited += items
    assert sorted(visited) == list(range(len(lengths)))


def test_a_lane_keeps_its_crop_within_an_item_and_marks_the_first_clip(small):
    options = [each for each in small if not each.startswith("sampler")]
    crops = defaultdict(set)
    with pipeline.open_batches(pipeline.compose(*options, "sampler=lanes", "collate.flip=true", "epochs=2")) as batches:
        for batch in batches:
            assert batch["is_first"].tolist() == [clip["frames"][0] == 0 for clip in batch.receipt.clips]
            for clip in batch.receipt.clips:
                crops[batch.receipt.epoch, clip["path"]].add((*clip["crop"], clip["flip"]))
    assert [len(own) for own in crops.values()] == [1] * 16
    assert len(set().union(*crops.values())) > 12


@given(LENGTHS, st.integers(1, 5), st.integers(1, 5), st.sampled_from([None, 3]), st.booleans())
def test_a_curriculum_serves_the_samplers_clips_in_their_order(lengths, batch_size, epochs, block, is_multigrid):
    catalog, sampler, clip = made_up_catalog(lengths), PerVideo(block=block), Dense(frames=8)
    own = Grid(8, (32, 32), batch_size)
    curriculum = Multigrid() if is_multigrid else Stages(stages=[{"until": 0.3, "frames": 2, "batch_size": 7}])
    shaped = Schedule(
        catalog,
        sampler,
        clip,
        batch_size=batch_size,
        reshape=lambda order: CurriculumOrder(order, curriculum.phases(own, 10**6), own, epochs),
    )
    plans = [shaped[step] for step in range(epochs * shaped.steps_per_epoch + 2)]
    items = np.concatenate([plan.items for plan in plans]).tolist()
    plain, truth = Schedule(catalog, sampler, clip, batch_size=batch_size), []
    for step in count():
        truth += plain[step].items.tolist()
        if len(truth) >= len(items):
            break
    assert items == truth[: len(items)]
    assert [len(plan.items) for plan in plans] == list(map(shaped.batch_length, range(len(plans))))
    assert all((plan.padded <= (catalog.lengths[plan.items] < plan.frames.shape[1])).all() for plan in plans)
    assert plans[-1].frames.shape == (batch_size, 8)


def test_multigrid_has_the_shapes_of_its_paper():
    phases = Multigrid(multiple=2).phases(Grid(32, (224, 224), 1), 200_000)
    assert [[(grid.batch_size, grid.frames, grid.size[0]) for grid in phase.grids] for phase in phases] == [
        [(16, 8, 112), (8, 8, 158), (8, 8, 158)],
        [(8, 16, 112), (4, 16, 158), (4, 16, 158)],
        [(8, 16, 112), (4, 16, 158), (2, 16, 224)],
        [(4, 32, 112), (2, 32, 158), (1, 32, 224)],
        [(1, 32, 224)],
    ]


@pytest.mark.parametrize(("steps", "largest"), [(120, 8), (10_000, 8), (25_000, 20), (10**6, 128)])
def test_multigrid_grows_batches_only_as_far_as_the_run_can_spare_steps(steps, largest):
    phases = Multigrid().phases(Grid(32, (224, 224), 8), steps)
    assert max(grid.batch_size for phase in phases for grid in phase.grids) == largest


def test_stages_shape_training_alone_and_scale_the_rate(small):
    options = [*small, *STAGES, "optimizer=sgd", "optimizer.lr=0.01", "epochs=2", "fields=[future]"]
    with pipeline.open_batches(pipeline.compose(*options, "loader.num_workers=0")) as batches:
        batches = list(batches)
    assert [tuple(batch.inputs.shape) for batch in batches] == 3 * [(10, 4, 3, 8, 8)] + 3 * [(5, 8, 3, 16, 16)]
    clips = [clip for batch in batches for clip in batch.receipt.clips]
    assert all(clip["fields"]["future"]["frames"][0] == clip["frames"][-1] + 1 for clip in clips)
    run = train("run", *options)
    assert [line["lr"] for line in lines(run / "metrics.jsonl") if "lr" in line] == 3 * [0.02] + 3 * [0.01]
    assert {len(clip["frames"]) for step in read_steps(run, "val") for clip in step.clips} == {8}
    assert "epochs" in refusal("train", *options, "resume=run", "epochs=3")


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["curriculum=multigrid curriculum.least_steps=3", "sampler=lanes"])
def test_the_caches_loaders_and_ranks_give_the_same_batches(small, choice):
    options = [*(each for each in small if not each.startswith("sampler")), *choice.split(), "epochs=1", "batch_size=3"]
    options += ["steps_per_epoch=9"]
    killed_and_resumed(2, [*options, "cache=ahead", "loader=persistent_shared", "loader.num_workers=1"])
    assert weights(Path("run")) == weights(Path("through"))
    clipline("replay", "run", "cache=shared", "loader.num_workers=0")


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["model.standardize=true"], "does not take 4 frames of 8 x 8"),
        (["clip.frames=2"], "raise clip.frames"),
        (["sampler.weighted=true"], "without weights"),
        (["clip=variable"], "clip=dense"),
        (["curriculum.stages=[{until: 0.6}, {until: 0.4}]"], "above the one before"),
    ],
)
def test_what_cannot_take_a_curriculum_says_so(small, overrides, said):
    assert said in refusal("train", *small, *STAGES, *overrides, "hydra.run.dir=run")
    assert not Path("run/run.json").exists()
