"""`cache=auto` and `loader.num_workers=auto` choose by the schedule and the machine, and never change a byte."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import pipeline
from pipeline.common import machine
from pipeline.loading import probe
from pipeline.loading.cache import scratch
from pipeline.loading.cache.auto import Temporary
from pipeline.loading.cache.base import Cache
from pipeline.loading.cache.scratch import Scratch
from pipeline.loading.probe import Costs, time_reads
from pipeline.video import VideoReader
from tests.helpers import (
    ARRAYS,
    clipline,
    in_classes,
    lines,
    plain_decode,
    read_json,
    summary,
    train,
    weights,
    write_arrays,
)
from tests.training.test_distributed import on_ranks
from tests.training.test_resume import MID_EPOCH, interrupted

KINETICS = Costs(clip_seconds=0.1, item_seconds=0.4, clip_bytes=4e6, item_bytes=8e7)
GB = 10**9


@pytest.fixture
def costs(monkeypatch):
    """Sets what the probe finds, so that no test depends on this machine's speed."""

    def use(found=KINETICS):
        monkeypatch.setattr("pipeline.loading.tuning.read_costs", lambda *_: found)

    use()
    return use


@pytest.fixture
def frames(costs, monkeypatch):
    """Makes the scratch file the choice."""
    costs(KINETICS._replace(item_seconds=0.1))
    monkeypatch.setattr("pipeline.loading.tuning.MOST_AHEAD", 1)


@pytest.fixture
def room(monkeypatch):
    def use(memory=16 * GB, disk=100 * GB, cores=2):
        monkeypatch.setattr(machine, "memory_limit", lambda: memory)
        monkeypatch.setattr(machine, "free_memory", lambda: memory)
        monkeypatch.setattr(machine, "is_on_local_disk", lambda folder: bool(disk))
        monkeypatch.setattr(machine, "cores", lambda sharers=1: cores)
        monkeypatch.setattr(scratch, "_free_bytes", lambda place: disk)

    use()
    return use


def chosen(*overrides):
    with pipeline.DataLoader(pipeline.compose("loader=threads", *overrides)) as loader:
        next(iter(loader))
        return loader.tuning


def test_the_choice_follows_the_schedule_the_costs_and_the_room(small, costs, room):
    assert chosen(*small, "epochs=600")["cache"] == "frames"
    assert chosen(*small, "epochs=1", "sampler.clips_per_video=1")["cache"] == "none"
    costs(KINETICS._replace(item_seconds=100, item_bytes=2e10))  # long videos, of which a run needs little
    assert chosen(*small, "epochs=6")["cache"] == "none"
    costs(Costs(0.4, 1.2, 44e6, 830e6))  # 720p
    room(memory=6 * GB, disk=3 * GB)
    assert chosen(*small, "epochs=6")["cache"] == "ahead"
    room(memory=GB // 10, disk=0)
    assert chosen(*small, "epochs=6")["cache"] == "none"


def test_a_setting_that_is_given_wins(small, costs, room):
    assert chosen(*small, "cache=none").keys() == {"num_workers", "reason"}
    assert chosen(*small, "loader.num_workers=3").keys() == {"cache", "reason"}
    assert chosen(*small, "cache.max_gb=0")["cache"] == "none"
    assert chosen(*small, "cache=shared", "loader.num_workers=1") == {}


def test_workers_follow_the_cores_as_far_as_their_batches_fit(small, costs, room):
    room(cores=8)
    assert chosen(*small, "cache=none")["num_workers"] == 7
    room(cores=8, memory=GB // 4)
    large = chosen(*small, "cache=none", "collate.size=200")  # 82 MB hold 17 batches: 3 a worker, and 2
    assert (large["num_workers"], "would not fit" in large["reason"]) == (5, True)


@pytest.mark.parametrize(("seconds", "workers"), [(0.0005, 0), (0.05, 2)])
def test_quick_batches_get_no_workers(seconds, workers, room, monkeypatch):
    monkeypatch.setattr("pipeline.loading.tuning.batch_seconds", lambda *_, quick: seconds)
    write_arrays(in_classes(3))
    assert chosen(*ARRAYS, "epochs=500")["num_workers"] == workers


def test_the_probe_tells_the_cost_of_opening_from_that_of_each_frame(small, monkeypatch):
    def read(*given, plain=VideoReader.read):
        clock[0] += 0.01 + 0.002 * len(given[-1])
        return plain(*given)

    clock = [0]
    monkeypatch.setattr(VideoReader, "read", read)
    monkeypatch.setattr(probe, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    builder = pipeline.DataLoader(pipeline.compose(*small)).builder
    opening, per_byte = time_reads(builder, 0, "inputs", str)
    assert (opening, per_byte * builder.catalog.layout(0).itemsize) == pytest.approx((0.012, 0.002))
    assert probe.batch_seconds(builder, 0, str, quick=1) > 0.012


def test_cores_and_memory_are_those_of_the_cgroup_and_of_slurm(tmp_path, monkeypatch):
    files = {"cpu.max": "600000 100000", "memory.max": GB, "memory.current": GB * 9 // 10}
    files |= {"memory.stat": f"anon 5\ninactive_file {GB // 5}\nactive_file 0", "step/cpu.max": "max 100000"}
    for name, text in files.items():
        (tmp_path / "job" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "job" / name).write_text(str(text))
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_cgroups", machine._cgroups.__wrapped__)
    monkeypatch.setattr("pipeline.common.processes.core_count", lambda: 64)
    monkeypatch.setattr(machine, "_busy_cores", lambda: 0)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    assert (machine.cores(), machine.cores(2), machine.memory_limit(), machine.free_memory()) == (
        6,
        3,
        GB,
        GB * 3 // 10,
    )
    monkeypatch.setattr(machine, "_busy_cores", lambda: 61)
    assert machine.cores() == 4  # three are idle, and one of the busy ones is our own
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "5")
    assert (machine.cores(), machine.cores(5)) == (5, 1)


def test_a_network_file_system_is_never_used(tmp_path, monkeypatch):
    mount = psutil.disk_partitions(all=True)[0]
    mounts = [mount._replace(mountpoint="/", fstype="ext4"), mount._replace(mountpoint=str(tmp_path), fstype="nfs4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert machine.is_on_local_disk(tmp_path.parent)
    made = Scratch.create(tmp_path / "scratch")
    assert not made or made.folder == ""


def test_each_video_is_decoded_once_for_a_whole_sweep(small, frames, room, plain_run, monkeypatch):
    decoded, read = [], VideoReader.read
    monkeypatch.setattr(VideoReader, "read", lambda *given: decoded.append(given[1]) or read(*given))
    monkeypatch.setattr("pipeline.app.train.draw_contact_sheet", lambda *given, **_: pipeline.Video("none"))
    clipline("train", "-m", *small, "loader=threads", "seed=0,1", "hydra.sweep.dir=sweep")
    assert len(decoded) == len(set(decoded)) == 12
    assert (summary(Path("sweep/1"))["cache_misses"], weights(Path("sweep/0"))) == (0, weights(plain_run))
    assert read_json("sweep/0/run.json")["tuning"]["cache"] == "frames"


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_ranks_share_what_they_decode(small, frames, room, plain_run):
    on_ranks(2, train, "run", *small, "loader=threads")
    clipline("diff", "run", plain_run)
    assert summary(Path("run"))["cache_misses"] == 12


@pytest.mark.parametrize("trouble", ["the disk fills", "a write fails", "memory runs short"])
def test_auto_gives_its_room_back_and_the_batches_stay_the_same(small, frames, room, trouble, monkeypatch):
    options = [*small, "epochs=4", "loader.num_workers=0"]
    with pipeline.open_batches(pipeline.compose(*options, "cache=none")) as batches:
        expected = [batch.inputs.numpy().tobytes() for batch in batches]
    if trouble == "memory runs short":
        room(disk=0)
    made, create = [], Scratch.create
    monkeypatch.setattr(Scratch, "create", lambda folder: made.append(create(folder)) or made[0])
    with pipeline.open_batches(pipeline.compose(*options)) as batches:
        found = [next(batches)]
        assert os.fstat(made[0].descriptor).st_blocks > 100
        made[0].next_look = 0
        if trouble == "a write fails":
            monkeypatch.setattr(os, "pwrite", lambda *_: open("/dev/full", "wb", buffering=0).write(b"1"))  # noqa: SIM115
        else:
            monkeypatch.setattr(scratch, "_free_bytes", lambda place: 1000)
            monkeypatch.setattr(machine, "free_memory", lambda: 1000)
        found += batches
    assert [batch.inputs.numpy().tobytes() for batch in found] == expected
    assert os.fstat(made[0].descriptor).st_blocks <= 16 and "cache_hits" not in found[-1].receipt.counts


def test_decoding_ahead_gives_way_when_memory_runs_short(small, costs, room, monkeypatch, caplog):
    room(disk=0)
    monkeypatch.setattr("pipeline.loading.tuning.MOST_AHEAD", 4)
    costs(KINETICS._replace(clip_seconds=0.3, item_bytes=1e9))
    with pipeline.open_batches(pipeline.compose(*small, "epochs=8", "loader.num_workers=0")) as batches:
        early = [next(batches) for _ in range(8)]
        monkeypatch.setattr(machine, "free_memory", lambda: 1000)
        hits = [batch.receipt.counts["cache_hits"] for batch in (*early, *batches)]
    assert sum(hits[:12]) > 5 and sum(hits[-12:]) == 0
    assert caplog.text.count("gave its room back") == 1


@pytest.mark.slow
def test_a_kill_leaves_nothing_and_the_run_resumes(small, frames, room, plain_run, tmp_path, monkeypatch):
    (tmp_path / "disk").mkdir()
    options = [*small, f"cache.dir={tmp_path}/disk", "checkpoint_every=1", "resume=auto"]
    assert interrupted("run", options, MID_EPOCH) == -signal.SIGKILL
    assert f"{tmp_path}/disk" in read_json("run/run.json")["tuning"]["reason"]
    assert not list((tmp_path / "disk").iterdir())
    assert weights(train("run", *options)) == weights(plain_run)
    assert sum(line["counts"].get("cache_hits", 0) for line in lines("run/metrics.jsonl")) > 20


def test_a_reader_that_gives_another_type_than_it_declares_is_not_cached(costs, room, monkeypatch):
    def as_integers(*given, read=pipeline.arrays.descriptors.DescriptorReader.read):
        frames = read(*given)
        return frames._replace(data=(100 * frames.data).astype(np.int32))

    write_arrays(in_classes(3))
    monkeypatch.setattr("pipeline.arrays.descriptors.DescriptorReader.read", as_integers)
    found = []
    for cache in ("auto", "none"):
        with pipeline.open_batches(pipeline.compose(*ARRAYS, "epochs=6", f"cache={cache}")) as batches:
            found.append([batch.inputs.tolist() for batch in batches])
    assert found[0] == found[1]


@pytest.mark.parametrize("wanted", [[2, 12], [12, 25], [10, 19]])
def test_frames_around_a_segment_come_from_its_file(videos, wanted, tmp_path):
    Path("segments.csv").write_text("path,label,start,end\nup/000.mp4,a,10,20\ndown/000.mp4,b,10,20")
    config = pipeline.compose(
        "data=list", f"data.root={videos}", "data.annotations=segments.csv", "data.time_unit=frames"
    )
    catalog = pipeline.DataLoader(config, "all").builder.catalog
    truth = plain_decode(catalog.location_of(0))[wanted]
    for cache in (Temporary(scratch=Scratch.create(), limit=GB, largest_item=GB), Cache(dir=tmp_path / "cache")):
        for item in (0, 1):
            cache.read(catalog, item, np.array([12]))
        assert np.array_equal(cache.read(catalog, 0, np.array(wanted)).data, truth)


def test_many_clips_together_are_within_the_limit_of_decoding_ahead(small, costs, room):
    many = [
        "sampler.clips_per_video=20",
        "sampler.clips_together=20",
        "batch_size=20",
        "epochs=70",
        "cache.disk_share=0",
    ]
    assert chosen(*small, *many)["cache"] == "ahead"
