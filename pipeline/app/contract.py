"""`pipeline.check_contract`: tests that a config's parts always give the same batch for the same step."""

import copy
import io
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import xxhash
from omegaconf import DictConfig

from pipeline.app.config import overridden, resolved
from pipeline.app.job import Job
from pipeline.app.project import choice_files
from pipeline.app.starting.networks import job_networks
from pipeline.catalog.sources.base import Splits
from pipeline.errors import MappingError, UserError
from pipeline.loading.batch import Batch
from pipeline.sampling.samplers.lanes import Lanes
from pipeline.training.methods.base import Method
from pipeline.training.world import World

ClipRecord = dict[str, str]  # the sampler's choice of item and frames, and a short text for each field's value
Steps = dict[int, list[ClipRecord]]
CHOICE = "the sampler's choice of item and frames"
STATE = (
    "It keeps state between calls, such as a counter, a list or a generator of its own, or it reads the clock. "
    "Work each value out from the method's arguments alone."
)
GLOBAL_RANDOMNESS = (
    "It draws from a global generator: random, numpy.random or torch. Use clip.random(purpose) in a field, "
    "draw.for_clip(purpose) in a collate function, and derive(pool.seed, ...) in a sampler."
)
UNSAVED = (
    "Keep whatever changes in a network, in self.state or in self.rank_state, and take random numbers only from torch."
)
NEIGHBOURS = "It depends on the other clips of its batch, or keeps state between calls. Use the one clip alone."
PROCESS = (
    "It depends on the process that builds it, as hash() and the order of a set do, "
    "or it changes frames that it is only meant to read."
)


def check_contract(config: DictConfig, steps: int = 6) -> None:
    """Raises a `MappingError`, which names the field, unless the config gives the same batches however they are made.

    It builds the first `steps` of training and of validation as two epochs. Then it builds them again: with other
    global random seeds, from the middle as a resumed run does, on two and on three ranks, and under every loader,
    with workers. One worker is a new Python process, so a script needs `if __name__ == "__main__":`.

    With a `method` of your own, it also trains for those steps, and tests that a checkpoint from the middle leads to
    the same weights. It writes no run.
    """
    if not isinstance(config, DictConfig):
        raise UserError('check_contract takes a config, such as pipeline.compose("experiment=mine").')
    if steps < 2:
        raise UserError("check_contract needs at least 2 steps.")
    config = copy.deepcopy(config)
    config.steps_per_epoch = -(-steps // 2)
    if not isinstance(Job.of(resolved(config)).sampler, Lanes):  # which validates only on whole items
        config.val_steps_per_epoch = config.steps_per_epoch
    plain = _with_overrides(config, "cache=none")
    with _global_seed(0):
        splits = Job.of(plain).source().load()
    for split in splits.catalogs:
        _check_split(config, plain, splits, split, range(steps))
    if type(Job.of(plain).method) is not Method:
        _check_method(plain | {"device": "cpu"}, splits, steps)


def _check_method(values: dict[str, Any], splits: Splits, steps: int) -> None:
    """Trains straight through, and then again from a checkpoint, with new objects and other global seeds."""
    middle = steps // 2
    checkpoint = io.BytesIO()
    results = []
    for first in (0, middle):
        with _global_seed(first):
            job = Job.of(values)
            builder = job.builder(splits, "train", World())
            learner = job.learner(job_networks(job, builder, fitted=not first, pretrained=not first), builder, World())
            if first:
                learner.restore(torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True))
            for step in range(first, steps):
                if step == middle and not first:
                    torch.save(learner.state(), checkpoint)
                learner.learn_step(builder[step], builder.schedule, step, epochs=2)
        results.append(
            {
                name: _describe_value(value.float())
                for name, value in learner.spread.bundle.networks.state_dict().items()
            }
        )
    if name := next((name for name, value in results[0].items() if value != results[1][name]), None):
        raise MappingError(
            f"{type(job.method).__name__} gives another {name} when it resumes at step {middle}. {UNSAVED}"
        )


def _check_split(config: DictConfig, plain: dict[str, Any], splits: Splits, split: str, steps: range) -> None:
    """Runs the trials on one split. Each trial varies one more thing, so the first that fails reveals the cause."""
    truth = _build_steps(plain, splits, split, steps)

    def require_same(rebuilt: Steps, when: str, cause: str) -> None:
        if difference := _first_difference(truth, rebuilt):
            what, where = difference
            raise MappingError(f"{what[0].upper()}{what[1:]} differs {when}, in {split} {where}.\n{cause}")

    require_same(_build_steps(plain, splits, split, steps), "when the same step is built again", STATE)
    with _global_seed(1):
        listed_again = Job.of(plain).source().load()
    require_same(
        _build_steps(plain, listed_again, split, steps, seed=1), "under another global seed", GLOBAL_RANDOMNESS
    )
    require_same(_build_steps(plain, splits, split, steps[1:]), "when a run resumes at step 1", STATE)
    for ranks in (2, 3):
        require_same(_build_steps(plain, splits, split, steps, ranks=ranks), f"on {ranks} ranks", NEIGHBOURS)

    start_method = f"loader.multiprocessing_context={config.loader.get('multiprocessing_context') or 'null'}"
    loaders = enumerate(choice_files("loader"))
    trials = [[f"loader={loader}", f"loader.num_workers={2 + number % 2}"] for number, loader in loaders]
    if split == "train":  # only once, because it takes seconds to start
        trials.append(["loader.num_workers=1", "loader.multiprocessing_context=spawn"])
    for overrides in trials:
        job = Job.of(_with_overrides(config, start_method, *overrides))
        with job.usable_loader().open(job.builder(splits, split, World()), steps) as batches:
            rebuilt = {step: _clips(batch) for step, batch in zip(steps, batches)}
        require_same(rebuilt, f"with {' '.join(overrides)}", PROCESS)


def _with_overrides(config: DictConfig, *overrides: str) -> dict[str, Any]:
    return resolved(overridden(copy.deepcopy(config), overrides))


def _build_steps(
    values: dict[str, Any], splits: Splits, split: str, steps: range, *, seed: int = 0, ranks: int = 1
) -> Steps:
    """Builds the global batches in this process. Each rank gets new objects, as it would in a process of its own."""
    clips_by_step: Steps = {step: [] for step in steps}
    for rank in range(ranks):
        with _global_seed(seed):
            builder = Job.of(values).builder(splits, split, World(rank, ranks))
            for step in steps:
                clips_by_step[step] += _clips(builder[step])
    return clips_by_step


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """Seeds the three global generators within the block, and restores their states afterwards."""
    before = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
        torch.set_rng_state(before[2])


def _clips(batch: Batch) -> list[ClipRecord]:
    assert batch.receipt
    clips = []
    for row, logged in enumerate(batch.receipt.clips):
        fields = {f'the field "{name}"': _describe_value(values[row]) for name, values in batch.fields.items()}
        clips.append({CHOICE: f"{logged['path']}, frames {logged['frames']}", **fields})
    return clips


def _describe_value(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if value.numel() <= 4:
        return repr(value.tolist())
    return f"{list(value.shape)} values with the digest {xxhash.xxh3_64_hexdigest(value.numpy().tobytes())}"


def _first_difference(truth: Steps, rebuilt: Steps) -> tuple[str, str] | None:
    """Returns what differs first, and a text with its step, its clip and both values."""
    for step, clips in rebuilt.items():
        if len(clips) != len(truth[step]):
            return "the number of clips", f"step {step}: {len(truth[step])}, and then {len(clips)}"
        for slot, (one, other) in enumerate(zip(truth[step], clips)):
            for what in one:
                if one[what] != other.get(what):
                    return what, f"step {step}, clip {slot}: {one[what]:.100}, and then {other.get(what)!s:.100}"
    return None
