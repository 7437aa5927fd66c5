"""`pipeline.check_contract` passes sound parts, and names each kind of unsound one."""

import random

import pytest

import pipeline

PARTS = """
    import itertools, os, random
    import numpy as np, torch
    from pipeline.loading.collate.crop import Crop
    from pipeline.loading.fields.base import Field
    from pipeline.plans import Box
    from pipeline.sampling.samplers.base import Sampler

    CALLS, MAIN, OWN = itertools.count(), os.getpid(), random.Random(0)

    class Noise(Field):
        _calls: int = 0

        def layout(self, frames):
            return np.dtype(np.float32)

        def count(self):
            self._calls += 1
            return self._calls

        def value(self, clip):
            return {value}

    class Shuffled(Sampler):
        def size(self, pool):
            return len(pool)

        def draw(self, pool, pass_number, positions):
            return np.random.permutation(len(pool))[positions], np.zeros_like(positions)

    class Shaky(Crop):
        def box(self, height, width, draw):
            return Box(random.randrange(8), 0, 32, 32)
"""


@pytest.fixture
def check(project, small):
    def check(value, *overrides):
        project("my_parts.py", PARTS.format(value=value))
        project("conf/fields/noise.yaml", "noise: {_target_: my_parts.Noise}")
        project("conf/sampler/shuffled.yaml", "_target_: my_parts.Shuffled")
        project("conf/collate/shaky.yaml", "{_target_: my_parts.Shaky, size: 16}")
        chosen = [each for each in small if not each.startswith("sampler")]
        pipeline.check_contract(pipeline.compose(*chosen, "fields=[noise]", *overrides), steps=4)

    return check


@pytest.mark.slow
def test_a_sound_field_passes_and_the_callers_generator_is_left_alone(check, tmp_path):
    before = random.getstate()
    check('clip.random("noise").random()', "collate=clip_crop", "collate.flip=true")
    assert random.getstate() == before and not (tmp_path / "outputs").exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("random.random()", "global generator"),
        ("np.random.rand()", "global generator"),
        ("torch.rand(()).item()", "global generator"),
        ("next(CALLS)", "keeps state"),
        ("self.count()", "keeps state"),
        ("OWN.random()", "keeps state"),
        ("np.random.default_rng().random()", "generator of its own"),
        ("os.getpid() == MAIN", "the process"),
        pytest.param("hash(clip.path) % 10**6", "hash", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_an_unsound_field_is_named_with_its_cause(check, value, cause, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    with pytest.raises(pipeline.MappingError, match=f'(?s)The field "noise" differs .* step \\d.*{cause}'):
        check(value)


@pytest.mark.parametrize(("choice", "named"), [("sampler=shuffled", "sampler's choice"), ("collate=shaky", '"inputs"')])
def test_a_sampler_or_a_collate_function_with_global_randomness_is_named(check, choice, named):
    with pytest.raises(pipeline.MappingError, match=f"(?s){named}.*global generator"):
        check("0", choice)
