"""Every sampler with every option and every pair of options either works, or is refused for a listed reason."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from pydantic import ValidationError

from pipeline.app.batching import Batching
from pipeline.catalog.sources.mix import join
from pipeline.domains.self_supervised.contrastive import SecondClip
from pipeline.domains.self_supervised.next_frames import FutureFrames
from pipeline.domains.timelines.sampler import ByTime
from pipeline.errors import UserError
from pipeline.loading.cache.ahead import Ahead
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.crops import Resize
from pipeline.runs.mapping_log import read_steps
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.segments import Segments
from pipeline.sampling.clips.variable import Variable
from pipeline.sampling.clips.whole import Whole
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.sampling.samplers.balanced import Balanced
from pipeline.sampling.samplers.buckets import Buckets
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.samplers.stream import Stream
from pipeline.sampling.samplers.weighted import Weighted
from pipeline.sampling.shares import InShares
from pipeline.training.world import World
from tests.helpers import clipline, train
from tests.sampling.test_orders import catalog_of

SAMPLERS = {
    "per_video": (PerVideo, {}),
    "weighted": (Weighted, {}),
    "balanced": (Balanced, {}),
    "buckets": (Buckets, {}),
    "balanced buckets": (Buckets, {"balance": True}),
    "all_windows": (AllWindows, {}),
    "stream": (Stream, {}),
    "by_time": (ByTime, {"min_clips": 20}),
}
KEYS = {
    "block": {"block": 4},
    "together": {"clips_together": 2},
    "column": {"column": "w"},
    "set_weights": {"weighted": True},
}
CLIPS = {"segments": Segments(frames=3), "variable": Variable(lengths=[2, 6]), "whole": Whole()}  # or else dense
FIELDS = {"second": SecondClip(), "future": FutureFrames()}
OPTIONS = [*KEYS, *CLIPS, *FIELDS, "mix", "ahead"]
GRID = [{*each} for size in range(3) for each in combinations(OPTIONS, size) if len(CLIPS.keys() & each) < 2]

# Any of the first with any of the second is refused, with a message like the third. docs/sampling.md says why.
REFUSED = [
    ({"all_windows", "stream", "by_time"}, {*KEYS}, "Use sampler=per_video, weighted, balanced or buckets"),
    ({"future"}, {*CLIPS}, "Use clip=dense"),
    ({"by_time"}, {"segments", "whole"}, "needs clip=dense"),
]


def dataset(count):
    catalog = catalog_of([(7 + 3 * i, 9, 16 if i % 3 else 5) for i in range(count)])
    return replace(catalog.with_values(labels=np.arange(count) % 2), columns={"w": np.arange(count) % 4 * 1.0})


def plan_two_epochs(name, options):
    kind, keys = SAMPLERS[name]
    sampler = kind(**keys, **{key: value for each in KEYS.keys() & options for key, value in KEYS[each].items()})
    catalog = join({"a": dataset(4), "b": dataset(5)}, []) if "mix" in options else dataset(9)
    batching = Batching(
        sampler=InShares(within=sampler, shares=[1, 2]) if "mix" in options else sampler,
        clip=next((CLIPS[each] for each in CLIPS.keys() & options), Dense(frames=4)),
        collate=Resize(),
        fields={each: FIELDS[each] for each in FIELDS.keys() & options},
        cache=Ahead(memory_gb=0.01) if "ahead" in options else Cache(enabled=False),
        batch_size=4,
        seed=0,
        steps_per_epoch=1,
        drop_last=False,
        replace_damaged=True,
    )
    builder = batching.builder(catalog, World())
    builder.cache_choice.serve(builder.filler, range(2), 1)
    if "set_weights" in options:
        builder.schedule.set_weights(np.arange(9) > 2, after=1)
    for step in range(2):
        plan = builder.schedule[step]
        assert len(plan.items) == builder.schedule.batch_length(step)
        for field, request in builder.needs(plan).requests.items():
            assert len(plan.items) * request.layout.itemsize <= builder.field_bytes[field]
            if request.frames is not None:
                assert (request.frames < catalog.lengths[plan.items, None]).all()
    if "set_weights" in options:
        assert plan.items.min() > 2
    elif "column" in options:
        assert catalog.columns["w"][plan.items].all()


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.slow
def test_each_combination_works_or_has_its_reason(name):
    for options in GRID:
        chosen = {name, *options}
        messages = [message for first, second, message in REFUSED if first & chosen and second & chosen]
        if messages:
            with pytest.raises((UserError, ValidationError), match="|".join(messages)):
                plan_two_epochs(name, options)
        else:
            plan_two_epochs(name, options)


@pytest.mark.slow
def test_weights_buckets_and_blocks_resume_and_replay_under_another_loader(videos):
    shapes = ["sampler=buckets", "clip=variable", "clip.lengths=[6,40]", "collate=resize", "collate.size=16"]
    options = ["data=folder", f"data.root={videos}", *shapes, "sampler.pixels=12000", "sampler.block=4"]
    options += ["callbacks=[hard_examples]", "steps_per_epoch=4", "val_steps_per_epoch=1", "resume=auto"]
    whole = train("whole", *options, "epochs=4", "loader.num_workers=0")
    assert len({len(step.clips) for step in read_steps(whole)}) > 1
    train("parts", *options, "epochs=3", "loader.num_workers=0")
    parts = train("parts", *options, "epochs=4", "loader=persistent_shared", "loader.num_workers=2", "cache=ahead")
    assert [step.clips for step in read_steps(parts)] == [step.clips for step in read_steps(whole)]
    clipline("replay", parts)
