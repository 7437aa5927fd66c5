import re
import shlex
import signal
from collections import Counter
from unittest.mock import patch

import pytest
from torch.utils.data import DataLoader

import pipeline
from pipeline.loading.cache.kept_clips import KeptClips
from pipeline.video import VideoReader
from tests.helpers import WORKERS, clipline, summary, train
from tests.training.test_resume import MID_EPOCH, assert_same_run, interrupted


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """The files that any process has opened."""

    def noted(self, path, *rest, read=VideoReader.read):
        with open(tmp_path / "reads", "a") as file:
            print(path, file=file)
        return read(self, path, *rest)

    monkeypatch.setattr(VideoReader, "read", noted)
    return lambda: Counter((tmp_path / "reads").read_text().splitlines())


def counts(*overrides, **where):
    with pipeline.open_batches(pipeline.compose("cache=ahead", "collate.size=16", *overrides), **where) as batches:
        return [batch.receipt.counts for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_video_is_opened_once_for_several_clips_across_epochs(reads, workers):
    found = counts(
        "sampler.clips_per_video=1", "epochs=12", "clip.frames=1", "batch_size=4", f"loader.num_workers={workers}"
    )
    assert sum(each["cache_hits"] + each["cache_misses"] for each in found) == 80 * 12
    assert 3 <= min(reads().values()) <= reads().total() / 80 <= 4.3  # one more, for the staggered start


@pytest.mark.parametrize(
    ("keys", "split", "depth"),
    [
        (["cache.clips=16", "batch_size=8"], "train", 8),
        (["cache.clips=16", "batch_size=8", "loader.prefetch_factor=11"], "train", 11),
        (["cache.clips=16", "batch_size=1"], "train", 16),
        (["cache.clips=16", "batch_size=8"], "val", 2),
        (["batch_size=64", "loader.prefetch_factor=1"], "train", 1),
    ],
)
def test_a_workers_queue_holds_a_few_decodes(keys, split, depth):
    config = pipeline.compose("cache=ahead", "loader.num_workers=1", "collate.size=16", *keys)
    with patch("pipeline.loading.loader.processes.DataLoader", wraps=DataLoader) as made:
        with pipeline.open_batches(config, split) as batches:
            next(batches)
        assert made.call_args.kwargs["prefetch_factor"] == depth


@pytest.mark.slow
def test_the_first_step_builds_nothing_but_its_own_clips(monkeypatch):
    sizes, read = [], VideoReader.read
    monkeypatch.setattr(VideoReader, "read", lambda self, *given: sizes.append(len(given[-1])) or read(self, *given))
    counts("cache.clips=16", "epochs=5", "loader.num_workers=0", "batch_size=4", "clip.frames=1")
    assert sizes[:4] == [1] * 4
    assert sum(sizes[:80]) < 0.5 * 16 * 80


@pytest.mark.slow
def test_what_does_not_fit_is_read_as_usual_and_blocks_make_it_fit(reads):
    small_store = ["cache.memory_gb=0.0008", "epochs=1", "batch_size=4", "loader.num_workers=0"]  # 25 clips
    hits = sum(each["cache_hits"] for each in counts(*small_store))
    assert 0 < hits < 100
    assert sum(each["cache_hits"] for each in counts(*small_store, "sampler.block=8")) == 240


def test_in_blocks_each_rank_opens_only_its_own_videos_once(reads):
    for rank in range(3):
        counts("epochs=1", "batch_size=7", "sampler.block=20", "loader.num_workers=0", rank=rank, world_size=3)
    assert list(reads().values()) == [1] * 80


@pytest.mark.slow
@pytest.mark.parametrize("lever", [[], ["sampler.block=5", "data.pixels=yuv"]])
def test_a_kill_leaves_nothing_and_resuming_needs_nothing(small, tmp_path, monkeypatch, lever):
    plain = train("plain", *small, WORKERS, *lever)
    options = [*small, *lever, "cache=ahead", "checkpoint_every=2", "resume=auto"]
    monkeypatch.setenv("CLIPLINE_HOME", str(tmp_path / "home"))
    assert interrupted("run", options, MID_EPOCH) == -signal.SIGKILL
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["indexes"]
    assert_same_run(run := train("run", *options), plain)
    assert summary(run)["cache_hits"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "lever"), [(10**11, "cache.clips=16"), (2 * 10**7, "sampler.block=")])
def test_check_advises_a_lever_that_fits_and_can_be_pasted(monkeypatch, capsys, memory, lever):
    monkeypatch.setattr("pipeline.reporting.advice.memory_limit", lambda: memory)
    monkeypatch.setattr("pipeline.reporting.advice.CLOSE_KEYFRAMES", 4)
    options = ["collate.size=16", "batch_size=2", "model=none", "cache=none", "+cache.dir=own"]
    clipline("check", *options)
    advice = re.findall(r"^- ((?:\S+=\S+ )+)", capsys.readouterr().out, re.MULTILINE)
    assert [each.split()[0] for each in advice] == ["cache=shared", "cache=ahead", "data.pixels=yuv"]
    assert lever in advice[1]
    for number in range(2):
        run = train(
            f"run{number}",
            *options[:3],
            options[-1],
            *shlex.split(advice[number]),
            "epochs=1",
            "loader.num_workers=0",
            "clip.frames=1",
        )
        assert summary(run)["cache_hits"] > 150


SLURM = {"SLURM_PROCID": "0", "SLURM_NTASKS": "7", "SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}


@pytest.mark.parametrize(
    ("variables", "world_size", "sharing"),
    [
        (SLURM | {"SLURM_NODEID": "2"}, 7, 2),
        (SLURM | {"SLURM_NODEID": "3"}, 7, 1),
        (SLURM | {"SLURM_STEP_TASKS_PER_NODE": "1,3(x2)", "SLURM_NODEID": "1"}, 7, 3),
        (SLURM | {"SLURM_NODEID": "3", "LOCAL_WORLD_SIZE": "4"}, 28, 4),  # torchrun in each task
        (SLURM | {"WORLD_SIZE": "1"}, 1, 1),  # tasks that are kept apart
        ({"LOCAL_WORLD_SIZE": "4"}, 1, 4),  # ranks that all load the whole batch
        ({}, 3, 3),
    ],
)
def test_the_store_is_divided_among_the_ranks_of_this_machine(monkeypatch, variables, world_size, sharing):
    sizes = []

    def kept_clips(cells, *rest):
        sizes.append(cells)
        return KeptClips(cells, *rest)

    monkeypatch.setattr("pipeline.loading.cache.ahead.KeptClips", kept_clips)
    counts("epochs=0", "cache.memory_gb=0.01")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    counts("epochs=0", "cache.memory_gb=0.01", world_size=world_size)
    assert sizes[1] == sizes[0] // sharing > 0
