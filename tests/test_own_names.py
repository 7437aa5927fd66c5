"""A subclass that was written against a release may use a name that its base has gained since, for its own ends."""

import json
import pkgutil

import pytest
from pydantic import create_model

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.catalog.sources.folder import Videos
from pipeline.video.reader import VideoReader
from tests.helpers import REPOSITORY, losses, summary, train

RELEASED = json.loads((REPOSITORY / "tests/golden/attributes.json").read_text())
# Whatever else a base class gains has a name of several words, which a user's class is unlikely to have.
NEW_WORDS = {
    "pipeline.catalog.sources.folder.Videos": {"offsets", "rows", "streams"},
    "pipeline.sampling.samplers.per_video.PerVideo": {"column", "weighted"},
    "pipeline.loading.fields.base.Field": {"layout", "value"},  # which a field that has `plan` and `fill` never meets
}


@pytest.mark.parametrize("target", RELEASED)
def test_a_released_base_class_gains_no_name_of_one_word(target):
    kind = pkgutil.resolve_name(target)
    words = {name for name in [*dir(kind), *kind.model_fields] if "_" not in name}
    assert words - set(RELEASED[target].split()) == NEW_WORDS.get(target, set())


class OwnReader(VideoReader):
    stream: int = 0
    names: str = "own"


class OwnVideos(Videos):
    suffixes: list[str] = [".mp4"]
    streams: int = 2
    rows: int = 7
    offsets: list[int] = [1, 2]

    def reader(self):
        assert (self.streams, self.rows, self.offsets) == (2, 7, [1, 2])
        return OwnReader()


def test_a_subclass_with_keys_of_those_names_gives_the_same_run(small, plain_run, monkeypatch):
    job = Job.of(resolved(pipeline.compose(*small)))
    own = {
        "data": OwnVideos,
        "sampler": create_model("Own", __base__=type(job.sampler), weighted=(bool, True)),
        "collate": create_model("Own", __base__=type(job.collate), place=(str, "left"), geometry=(str, "flat")),
        "model": create_model("Own", __base__=type(job.model), network=(str, "small"), fit=(bool, True)),
    }
    for group, kind in own.items():
        monkeypatch.setattr(pipeline, f"own_{group}", kind, raising=False)
    keys = ["data.streams=2", "data.rows=7", "data.offsets=[1,2]", "sampler.weighted=true"]
    run = train("run", *small, *keys, *(f"{group}._target_=pipeline.own_{group}" for group in own))
    assert losses(run) == losses(plain_run)
    assert summary(run)["data_digest"] == summary(plain_run)["data_digest"]


@pytest.mark.parametrize("own", [True, {"mixup": 0.2}, {"_target_": "torchvision.transforms.v2.RandomErasing"}])
def test_a_trainers_own_augment_key_is_left_to_it(small, own):
    values = resolved(pipeline.compose(*small, "loader.num_workers=0"))
    plain, theirs = (next(iter(pipeline.DataLoader(config))) for config in (values, values | {"augment": own}))
    assert theirs["inputs"].equal(plain["inputs"])
