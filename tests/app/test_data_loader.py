import gc
import json
import multiprocessing
import pickle
import resource
import shutil
from itertools import islice
from multiprocessing.util import Finalize

import psutil
import pytest
import torch.distributed as dist
import xxhash
from omegaconf import OmegaConf

import pipeline
from pipeline.catalog.sources.descriptors import Descriptors
from pipeline.runs.mapping_log import read_steps
from tests.helpers import LOADERS, clipline, exit_code, forked, lines, wait_for
from tests.training.test_distributed import on_ranks


def loader(options, *more, **where):
    return pipeline.DataLoader(pipeline.compose(*options, *more), **where)


def clips(batches):
    return [batch["receipt"].clips for batch in batches]


@pytest.fixture(scope="module")
def logged(plain_run):
    return [step.clips for step in read_steps(plain_run)]


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.slow
def test_each_loop_is_one_epoch_and_a_break_loses_nothing(small, logged, kind):
    with loader(small, f"loader={kind}") as batches:
        first = list(batches)
        workers = {child.pid for child in multiprocessing.active_children()}
        loops = [first, list(islice(batches, 1)), list(batches), list(batches)]
        assert (len(batches), [len(loop) for loop in loops]) == (4, [4, 1, 3, 4])
        assert clips(batch for loop in loops for batch in loop) == logged
        assert kind == "respawn" or workers == {child.pid for child in multiprocessing.active_children()}
    assert type(first[0]) is dict
    assert list(first[0]) == ["inputs", "labels", "receipt"]


def test_the_state_resumes_on_other_workers_and_ranks(small, logged):
    before = loader(small, folder="log")
    list(islice(before, 3))
    state = before.state_dict()
    list(before)  # and then it is killed
    before.close()
    shares = []
    for rank in range(3):
        after = pickle.loads(pickle.dumps(loader(small, "loader.num_workers=0", folder="log", rank=rank, world_size=3)))
        after.load_state_dict(state)
        shares.append([*after, *after])
    assert [sum(batch["receipt"].weight for batch in step) for step in zip(*shares)] == pytest.approx([3] * 5)
    real = [
        [clip for batch in step if batch["receipt"].weight for clip in batch["receipt"].clips] for step in zip(*shares)
    ]
    assert real == logged[3:8] == [step.clips for step in read_steps("log", start=3)]
    assert all(len(batch["inputs"]) for share in shares for batch in share)  # though a last batch has one clip
    assert [line["step"] for line in lines("log/mappings/train/rank2.jsonl") if line.get("filler")] == [3, 7]
    clipline("replay", "log")


@pytest.mark.slow
def test_processes_that_share_a_rank_get_the_same_batches_and_log_them_once(small, plain_run):
    def process():
        dist.init_process_group("gloo")
        place = {"folder": "log", "rank": dist.get_rank() // 2, "world_size": 2}
        train, val = (loader(small, "loader.num_workers=0", split=split, **place) for split in ("train", "val"))
        for batches in [val, train, val, train, val, train, val]:  # with a trial at first, as under Lightning
            for batch in batches:
                seen = [None] * 4
                dist.all_gather_object(seen, (batch["receipt"].step, batch["inputs"].numpy().tobytes()))
                assert (seen[0], seen[2]) == (seen[1], seen[3])

    on_ranks(4, process)
    assert [line["step"] for line in lines("log/mappings/train/rank1.jsonl")] == list(range(12))
    clipline("diff", "log", plain_run)


def test_validation_starts_from_the_top_unless_its_epochs_continue(small):
    val = loader(small, "batch_size=1", split="val")
    trial = clips(islice(val, 2))
    whole = clips(val)
    assert (whole[:2], clips(val), len(whole)) == (trial, whole, 4)
    continuing = loader(small, "batch_size=1", "val_steps_per_epoch=3", split="val")
    assert clips([*continuing, *continuing]) == whole + whole[:2]


def test_it_needs_no_model_and_leaves_the_users_own_keys_alone(small, logged):
    config = OmegaConf.to_container(pipeline.compose(*small), resolve=True)
    own = {key: config[key] for key in ("batch_size", "data", "sampler", "clip", "collate")}
    assert clips(pipeline.DataLoader(own | {"model": {"_target_": "my.Net", "depth": "???"}, "lr": 1})) == logged[:4]


def test_a_folder_of_other_settings_or_of_a_whole_run_is_refused(small, plain_run):
    next(iter(loader(small, folder="log")))
    with pytest.raises(pipeline.UserError, match="seed was 0"):
        loader(small, "seed=1", folder="log")
    with pytest.raises(pipeline.UserError, match="own loop"):
        loader(small, folder=plain_run)


def test_the_workers_end_with_the_object(small):
    gc.collect()
    others = set(psutil.Process().children())
    batches = loader([*small, "loader.num_workers=2"])
    gc.collect()  # OmegaConf's errors leave cycles of frames, which Python collects at once outside this suite
    next(iter(batches))
    assert len(set(psutil.Process().children()) - others) == 2
    del batches
    wait_for(lambda: not multiprocessing.active_children(), 10)


def test_a_consumer_may_keep_more_batches_than_it_may_open_files(small):
    def keep():
        resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 80,) * 2)
        kept = list(loader(small, "batch_size=1", "collate.size=220", "clip.frames=2", "steps_per_epoch=200"))
        digests = [xxhash.xxh3_64_hexdigest(batch["inputs"].numpy().tobytes()) for batch in kept]
        assert digests == [clip["digest"] for (clip,) in clips(kept)]

    assert exit_code(forked(keep)) == 0


def test_a_run_from_python_equals_one_from_the_command_line(small, plain_run):
    summary = pipeline.train(pipeline.compose(*small), "run")
    clipline("diff", "run", plain_run)
    assert (summary["steps"], summary["last_loss"]) == (12, lines(plain_run / "metrics.jsonl")[-2]["loss"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["video", "descriptors"])
def test_a_loaded_model_needs_no_data_and_gives_the_runs_scores(small, own_videos, kind, monkeypatch, capsys):
    root = own_videos if kind == "video" else shutil.copytree(Descriptors().folder(), "arrays")
    options = small if kind == "video" else ["experiment=descriptors", "clip=whole", "sampler=buckets"]
    config = pipeline.compose(*options, f"data.root={root}", "epochs=1")
    pipeline.train(config, "run")
    batch = next(iter(pipeline.DataLoader(config, "val")))
    path = shutil.move(f"{root}/{batch['receipt'].clips[0]['path']}", ".")
    shutil.rmtree(root)
    model = pipeline.load("run")
    logged = next(each for each in lines("run/predictions.jsonl") if each["path"] == batch["receipt"].clips[0]["path"])
    scores = model.network(batch["inputs"], batch.get("lengths")).softmax(1)[0].tolist()
    assert dict(zip(model.classes, scores)) == pytest.approx(logged["scores"], abs=1e-5)
    capsys.readouterr()
    clipline("predict", "run", path, "--json")
    assert model.predict(path) == model.predict([path]) == [json.loads(capsys.readouterr().out)]
    with pytest.raises(pipeline.UserError, match="missing"):
        model.predict([path, "gone.mp4"])


def test_workers_need_not_be_killed_when_a_process_ends_with_its_loader_open(small, tmp_path):
    kept = []

    def job():
        kept.append(pipeline.DataLoader(pipeline.compose(*small, "loader.num_workers=1")))
        list(kept[0])
        (worker,) = multiprocessing.active_children()
        Finalize(None, lambda: (tmp_path / "code").write_text(str(worker.exitcode)), exitpriority=0)

    assert exit_code(forked(job)) == 0
    assert (tmp_path / "code").read_text() == "0"
