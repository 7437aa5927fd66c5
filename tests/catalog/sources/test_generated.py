import numpy as np
import pytest

import pipeline
from pipeline.catalog.sources.generated import Generated, SampleFunction, Waves
from pipeline.errors import UserError
from tests.helpers import LOADERS, REPOSITORY, clipline, lines, refusal, summary, train

OPTIONS = ["experiment=generated_length", "data.items=10", "batch_size=6", "epochs=2"]


def told(self, item, length, random):
    return np.stack([np.full(length, item), np.full(length, length), random.rand(length)], 1)


def delivered(*overrides, **where):
    with pipeline.open_batches(pipeline.compose(*OPTIONS, *overrides), **where) as batches:
        return [(batch.inputs.tolist(), batch.receipt.clips) for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("room", [[], ["data.length=40"]])
def test_the_function_gets_each_clips_item_and_length_however_it_is_loaded(room, monkeypatch):
    monkeypatch.setattr(Waves, "rows", told)
    options = [*room, "sampler.clips_per_video=4", "sampler.clips_together=2"]
    expected = delivered(*options, "loader.num_workers=0")
    for inputs, clips in expected:
        for rows, clip in zip(inputs, clips):
            assert {(item, length) for item, length, _ in rows} == {(int(clip["path"]), len(rows))}
            assert "padded" not in clip
    assert len({len(inputs[0]) for inputs, _ in expected}) > 3
    for loader in LOADERS:
        assert delivered(*options, f"loader={loader}", "loader.multiprocessing_context=fork") == expected
    shares = [delivered(*options, "cache=shared", "loader.num_workers=0", rank=rank, world_size=2) for rank in (0, 1)]
    assert [tuple(a + b for a, b in zip(*step)) for step in zip(*shares)] == expected
    assert delivered(*options, "loader.num_workers=0", "data.sample_seed=1") != expected


@pytest.mark.slow
def test_a_run_learns_replays_and_notices_another_function(monkeypatch):
    options = ["experiment=generated_length", "loader.num_workers=0", "epochs=2"]
    run = train("run", *options)
    assert summary(run)["val_top1"] > 0.9
    assert len({len(step["clips"][0]["frames"]) for step in lines(run / "mappings/train/rank0.jsonl")}) == 9
    clipline("replay", run)
    monkeypatch.setattr(Waves, "rows", told)
    assert "dataset differs" in refusal("train", *options, "resume=auto", "hydra.run.dir=run")


def test_the_manuals_function_runs_as_printed():
    exec((REPOSITORY / "docs/storage.md").read_text().split("```python")[1].split("```")[0], names := {})
    splits = Generated(function=names["Walks"]()).load()
    assert splits.classes == ["down", "up"] and splits["val"].layout(0) == np.dtype((np.float32, (2,)))


def test_a_config_cannot_name_just_any_callable():
    assert "must be a subclass" in refusal("train", *OPTIONS, "data.function._target_=os.getcwd")
    assert "data.function" in refusal("train", *OPTIONS, "data.function._target_=torch.nn.Identity")


@pytest.mark.parametrize(
    ("rows", "message"),
    [(lambda length: np.random.rand(length), "two results"), (lambda length: np.zeros(length + 1), "must give 8 rows")],
)
def test_a_faulty_function_is_refused(rows, message):
    class Faulty(SampleFunction):
        def rows(self, item, length, random):
            return rows(length)

    with pytest.raises(UserError, match=message):
        Generated(function=Faulty()).load()
