"""Promise 1: nothing about the transport changes one byte of a global batch."""

import csv
import io
import multiprocessing
import shutil
import signal
from functools import reduce
from operator import add
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import xxhash
from torch.utils.data import Dataset

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.loading.loader.processes import ProcessLoader
from pipeline.loading.probe import Costs
from pipeline.training import loop
from pipeline.training.world import World
from pipeline.video.synthetic import frame_number
from tests import episodes
from tests.helpers import AWKWARD, LOADERS, clipline, summary, train, weights
from tests.training.test_resume import interrupted


@pytest.fixture(autouse=True)
def slow_reads(monkeypatch):
    """So that `cache=auto` keeps frames, however quick these small files are."""
    monkeypatch.setattr("pipeline.loading.tuning.read_costs", lambda *_: Costs(1, 1, 10**5, 10**7))
    monkeypatch.setattr("pipeline.loading.tuning.MOST_AHEAD", 1)


@pytest.fixture(scope="module")
def table(videos, tmp_path_factory):
    rows = [
        f'{path.relative_to(videos)},{path.parent.name},"{caption(path)}",{path.stem}.5'
        for path in sorted(videos.glob("*/*"))
    ]
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    path.write_text("\n".join(["path,label,caption,score", *rows]), "utf-8")
    return path


def caption(path):
    return f"Dots,\ndrifting {path.parent.name} é {path.stem}"


@pytest.fixture(scope="module")
def options(small, table):
    """Two fields of pixels, a text and a number. They travel in shared memory, except in each epoch's last batch."""
    pixels = ["clip=variable", "collate=clip_crop", "collate.size=[64,100]", "collate.flip=true", "fields=[second]"]
    return [*small, "epochs=2", *pixels, f"data.annotations={table}", "data.keep=[caption,score]"]


def delivered(*overrides, **where):
    with pipeline.open_batches(pipeline.compose(*overrides), **where) as batches:
        return list(batches)  # all held at once, so a buffer that was reused too soon would show


def contents(batches):
    def plain(value):
        return value if isinstance(value, list) else value.numpy().tobytes()

    return [(*map(plain, batch.fields.values()), batch.receipt.clips) for batch in batches]


@pytest.fixture(scope="module")
def expected(options):
    return contents(delivered(*options, "loader.num_workers=0", "cache=none"))


# A fork server's workers get everything pickled, as spawned ones do, and need not import torch.
STARTS = [(0, "null"), (3, "fork"), (2, "forkserver")]


@pytest.mark.slow
@pytest.mark.parametrize(("loader", "workers", "start"), [(loader, *start) for loader in LOADERS for start in STARTS])
def test_every_loader_yields_the_same_batches(options, expected, loader, workers, start):
    batches = delivered(
        *options, f"loader={loader}", f"loader.num_workers={workers}", f"loader.multiprocessing_context={start}"
    )
    assert contents(batches) == expected
    assert [batch.receipt.worker for batch in batches] == [step % workers if workers else None for step in range(8)]
    for batch in batches:
        assert list(batch.fields) == ["inputs", "labels", "caption", "score", "second"]
        for row, clip in enumerate(batch.receipt.clips):
            for name, logged in {"inputs": clip, "second": clip["fields"]["second"]}.items():
                assert [frame_number(frame) for frame in batch[name][row]] == logged["frames"]
                assert xxhash.xxh3_64_hexdigest(batch[name][row].numpy().tobytes()) == logged["digest"]
            path = Path(clip["path"])
            assert (batch["caption"][row], batch["score"][row]) == (caption(path), int(path.stem) + 0.5)
    for worker in multiprocessing.active_children():
        worker.join(5)
    assert not multiprocessing.active_children()


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["sampler_driven", "respawn"])
def test_a_batch_stays_whole_while_released_buffers_are_filled_again(options, loader):
    def assert_whole(batch):
        found = [xxhash.xxh3_64_hexdigest(pixels.tobytes()) for pixels in batch.inputs.numpy()]
        assert found == [clip["digest"] for clip in batch.receipt.clips]

    held, places = [], set()
    config = pipeline.compose(*options, f"loader={loader}", "loader.num_workers=2", "epochs=8", "drop_last=true")
    with pipeline.open_batches(config) as batches:
        for step, batch in enumerate(batches):
            assert_whole(batch)
            places.add(batch.inputs.data_ptr())
            held.append(batch)
            if len(held) > 3:
                assert_whole(held.pop(step % 3))  # released out of order, after the workers have gone on
    assert len(places) < step  # so buffers were used again


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.slow
def test_starting_anywhere_gives_the_same_batches(options, expected, loader):
    assert contents(delivered(*options, f"loader={loader}", "loader.num_workers=2", start_step=3)) == expected[3:]


def joined(*overrides, ranks):
    shares = [contents(delivered(*overrides, rank=rank, world_size=ranks)) for rank in range(ranks)]
    return [tuple(reduce(add, parts) for parts in zip(*step)) for step in zip(*shares)]


@pytest.mark.slow
@pytest.mark.parametrize(("loader", "ranks"), [*((loader, 2) for loader in LOADERS), ("sampler_driven", 3)])
def test_ranks_and_the_cache_change_nothing(options, expected, loader, ranks):
    assert joined(*options, f"loader={loader}", "cache=shared", ranks=ranks) == expected


@pytest.mark.slow
def test_transforms_are_seeded_by_clip_and_leave_the_global_generator_alone(options):
    jitter = [*options, "epochs=1", "collate.transforms=[{_target_: torchvision.transforms.v2.ColorJitter, hue: 0.4}]"]
    state = torch.get_rng_state()
    ways = [["loader.num_workers=0"], ["loader.num_workers=3"], ["loader.num_workers=3", "loader=threads"]]
    alone, shared, threaded = (contents(delivered(*jitter, *way)) for way in ways)
    assert alone == shared == threaded != contents(delivered(*options, "epochs=1"))
    assert torch.equal(torch.get_rng_state(), state)


class StaleMapping(Dataset):
    def __init__(self, worker):
        self.worker, self.plans = worker, []

    def __getitem__(self, position):
        return self.worker[[self.plans[position]]]


class ClassicBug(ProcessLoader):
    """Changes the mapping in the main process only, which persistent workers never see."""

    def deliver(self, worker, steps):
        schedule, dataset = worker.builder.schedule, StaleMapping(worker)
        dataloader = self.dataloader(dataset, range(schedule.steps_per_epoch), persistent=True)
        for first in steps[:: schedule.steps_per_epoch]:
            dataset.plans = [schedule[first + i] for i in range(schedule.steps_per_epoch)]
            yield dataloader


def test_a_stale_mapping_is_caught_in_the_second_epoch(small):
    job = Job.of(resolved(pipeline.compose(*small)))
    builder = job.builder(job.source().load(), "train", World())
    with ClassicBug(num_workers=2, multiprocessing_context="fork").open(builder, range(8)) as batches:
        assert [next(batches).receipt.epoch for _ in range(4)] == [0] * 4
        with pytest.raises(pipeline.MappingError, match=r"Step 4 \(epoch 1\).*stale"):
            next(batches)


def test_a_reader_that_gives_other_frames_is_caught(small, monkeypatch):
    def one_early(self, path, index, frames, read=pipeline.video.VideoReader.read):
        return read(self, path, index, frames - (frames[0] > 0))

    monkeypatch.setattr(pipeline.video.VideoReader, "read", one_early)
    with pytest.raises(pipeline.MappingError, match="Step 0"):
        delivered(*small, "loader.num_workers=0", "cache=none")


@pytest.mark.parametrize("loader", ["persistent_shared", "respawn"])
def test_an_epoch_too_large_for_a_table_is_refused(small, loader):
    with pytest.raises(pipeline.UserError, match="steps_per_epoch"):
        delivered(*small, f"loader={loader}", "sampler.clips_per_video=100000000")


MIX = ["data=mix", "data.root=null", "data.annotations=null", "data.roots=[{0},{0}]", "data.weights=[1,2]"]
LEVERS = {
    "ahead": [],
    "keyframes": ["clip=segments", "clip.frames=12", "clip.snap=keyframes", "fields=[times]"],
    "saved catalog": ["data.save_catalog_from=0"],
    "blocks": ["sampler.block=5"],
    "planes, augmented": [
        "data.pixels=yuv",
        "augment=videomae",
        "augment.degrees=10",
        "fields=[second,tube_mask]",
        "fields.tube_mask.patch=4",
    ],
    "buckets": ["sampler=buckets", "clip.lengths=[6,40]"],
    "weights": ["sampler=weighted", "sampler.column=score"],
    "whole": ["sampler=buckets", "clip=whole", "clip.stride=6"],
    "weighted buckets": ["sampler=buckets", "clip.lengths=[6,40]", "sampler.column=score", "sampler.block=5"],
    "mix": MIX,
    "mix in buckets": [*MIX, "sampler=buckets", "clip.lengths=[6,40]"],
    "streams and sound in a mix": [
        *MIX,
        "data.streams=[side,pose,audio]",
        "data.offsets={{side:0.1}}",
        "fields=[second,audio,times]",
        "fields.audio.seconds=0.1",
    ],
}


@pytest.fixture(scope="module")
def damaged(videos, table, tmp_path_factory):
    """The same videos and one that is damaged half-way, with their table in the folder."""
    root = shutil.copytree(videos, tmp_path_factory.mktemp("damaged") / "videos")
    shutil.copy(AWKWARD / "damaged_middle.mp4", root)
    rows = table.read_text("utf-8").replace("path", "file_name", 1) + "\ndamaged_middle.mp4,up,Bars,4"
    header, *rows = csv.reader(io.StringIO(rows))
    shutil.copy(AWKWARD.with_name("beeps") / "aac.mp4", root / "beeps.m4a")
    (root / "pose.csv").write_text("\n".join(["time,x", *(f"{n / 7},{n}" for n in range(30))]))
    rows = [[*row, other[0], "pose.csv", "beeps.m4a"] for row, other in zip(rows, rows[::-1])]
    with open(root / "metadata.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[*header, "side", "pose", "audio"], *rows])
    return root


@pytest.mark.slow
@pytest.mark.parametrize("lever", LEVERS)
def test_no_lever_or_order_depends_on_loader_cache_ranks_or_start(options, damaged, lever):
    data = [f"data.root={damaged}", f"data.annotations={damaged}/metadata.csv", "data.val_fraction=0"]
    options = [*options, *data, "collate.size=[20,28]", *(each.format(damaged) for each in LEVERS[lever])]
    with patch("pipeline.video.opened.MOST_OPEN", 0):  # so every read of the truth opens its file anew
        truth = delivered(*options, "loader.num_workers=0", "cache=none")
    assert any(batch.receipt.replaced for batch in truth)
    # Each lever gets two of the caches. They take turns, and so do the loaders.
    turn = list(LEVERS).index(lever)
    caches = [["cache=auto"], ["cache=ahead"], ["cache=shared"], ["cache=ahead", "cache.memory_gb=0.001"]]
    transport = [f"loader={LOADERS[turn % len(LOADERS)]}", f"loader.num_workers={2 + turn % 2}", *caches[turn % 3]]
    assert contents(delivered(*options, *transport, start_step=1)) == contents(truth[1:])
    other = caches[(2, 0, 3)[turn % 3]]
    assert joined(*options, *other, "loader.num_workers=0", ranks=2) == contents(truth)


@pytest.mark.slow
def test_a_killed_run_of_keyframes_and_damaged_files_ends_like_one_that_keeps_no_file_open(small, damaged):
    options = [*small, f"data.root={damaged}", "data.val_fraction=0", *LEVERS["keyframes"], "checkpoint_every=2"]
    with patch("pipeline.video.opened.MOST_OPEN", 0):
        plain = train("plain", *options)
    assert interrupted("run", options, (loop.Learner, "learn", 6)) == -signal.SIGKILL
    run = train("run", *options, "resume=auto", "loader.num_workers=1")
    assert summary(run)["replaced_clips"] > 0
    assert (summary(run)["data_digest"], weights(run)) == (summary(plain)["data_digest"], weights(plain))
    clipline("replay", run)


def test_a_file_that_changes_while_it_is_open_is_noticed(small, own_videos):
    config = pipeline.compose(*small, f"data.root={own_videos}", "loader.num_workers=0")
    with pipeline.open_batches(config) as batches:
        path = next(batches).receipt.clips[0]["path"]
        (own_videos / path).write_bytes((AWKWARD / "base.mp4").read_bytes())
        with pytest.raises(pipeline.UserError, match=f"{path} has changed"):
            list(batches)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loader", "cache", "start"),
    list(zip(LOADERS, ("auto", "ahead", "ahead", "shared", "auto"), ("forkserver", *["fork"] * 4))),
)
def test_a_robots_whole_pass_is_right_under_every_loader_and_cache(loader, cache, start):
    transport = [f"loader={loader}", f"cache={cache}", f"loader.multiprocessing_context={start}", "batch_size=12"]
    batches = delivered(*episodes.options(), *transport, "loader.num_workers=2")
    assert sorted(episodes.right_rows(batches)) == list(range(240))
    assert sum(batch.receipt.counts.get("cache_hits", 0) for batch in batches) > 50
    last = [*episodes.options(), "batch_size=12", "loader.num_workers=0"]
    shares = [contents(delivered(*last, start_step=19, rank=rank, world_size=2))[0] for rank in range(2)]
    assert [tuple(map(add, *shares))] == contents(batches[19:])


def test_spawned_workers_share_kept_clips_and_follow_new_weights(options):
    options, found = [*options, "sampler=weighted", "sampler.clips_per_video=4", "loader=streaming"], []
    for transport in (["loader.num_workers=0"], ["loader.multiprocessing_context=forkserver", "cache=ahead"]):
        with pipeline.DataLoader(pipeline.compose(*options, *transport)) as loader:
            first = list(loader)
            loader.set_weights(range(8))
            found.append([batch["receipt"] for batch in (*first, *loader)])
    assert [each.clips for each in found[0]] == [each.clips for each in found[1]]
    assert sum(each.counts.get("cache_hits", 0) for each in found[1]) > 10
