"""GPUs that are too old, busy or small, played by the errors that torch raises for them."""

import json
from types import SimpleNamespace

import pytest
import torch

import pipeline
from pipeline.common import cluster
from pipeline.models.network import Network
from pipeline.tasks.classification import Classification
from pipeline.training.world import World
from tests.helpers import clipline, lines, refusal

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider ..."


@pytest.fixture
def gpu(monkeypatch):
    """Gives the machine a GPU, on which a kernel raises this error, if any."""

    def install(error=None):
        def ones(*size, device="cpu", ones=torch.ones, **options):
            if error and str(device).startswith("cuda"):
                raise torch.AcceleratorError(error)
            return ones(*size, **options)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")

    return install


@pytest.fixture
def room_for(monkeypatch):
    """Lets so many clips fit at a time. Returns the sizes that were then scored."""

    def limit(clips, step=Classification.step):
        sizes = []

        def limited(self, network, batch):
            if len(batch) > clips:
                raise torch.OutOfMemoryError
            sizes.append(len(batch))
            return step(self, network, batch)

        monkeypatch.setattr(Classification, "step", limited)
        return sizes

    return limit


def test_a_gpu_is_chosen_only_if_torch_has_kernels_for_it(gpu, caplog):
    gpu()
    assert World().device(None) == torch.device("cuda", 0)
    gpu(NO_KERNELS)
    assert World().device(None) == torch.device("cpu")
    assert "no kernels for the Tesla V100" in caplog.text
    for world, kind in [(World(), "cuda"), (World(size=2), None)]:
        with pytest.raises(pipeline.UserError, match="no kernels for the Tesla V100"):
            world.device(kind)


def test_a_busy_gpu_gets_a_message_whose_advice_works(gpu, plain_run, videos):
    gpu("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    with pytest.raises(pipeline.UserError, match=r'busy.*device="cpu"'):
        pipeline.load(plain_run)
    assert len(pipeline.load(plain_run, device="cpu").predict(videos / "up/000.mp4")) == 1


def test_a_loaded_model_takes_a_batch_size(plain_run, videos, room_for):
    sizes = room_for(100)
    pipeline.load(plain_run, batch_size=3).predict(videos / "up/000.mp4", views=4, crops=1)
    assert sizes == [3, 1]
    with pytest.raises(pipeline.UserError, match="batch_size=0"):
        pipeline.load(plain_run, batch_size=0)


@pytest.mark.slow
def test_a_small_gpu_gives_the_same_scores_in_parts(plain_run, videos, room_for, capsys):
    path = videos / "up/000.mp4"
    (whole,) = pipeline.load(plain_run).predict(path)
    clipline("evaluate", plain_run, "--views", 1, "--output", "whole", "loader.num_workers=0")
    room_for(1)
    clipline("evaluate", plain_run, "--views", 1, "--output", "parts", "loader.num_workers=0")
    assert "taken in 6 parts" in capsys.readouterr().err
    for ours, truth in zip(lines("parts/predictions.jsonl"), lines("whole/predictions.jsonl"), strict=True):
        assert ours["scores"] == pytest.approx(truth["scores"], abs=1e-5)
    clipline("predict", plain_run, path, "--json")
    for record in [json.loads(capsys.readouterr().out), *pipeline.load(plain_run).predict(path)]:
        assert record["scores"] == pytest.approx(whole["scores"], abs=1e-5)
    clipline("predict", plain_run, path, "--timeline", "timeline.csv")


@pytest.mark.slow
def test_a_gpu_without_room_for_one_clip_or_the_model_gets_a_message(plain_run, videos, room_for, monkeypatch):
    def full(self, device):
        raise torch.OutOfMemoryError

    room_for(0)
    assert "one clip at a time. To use the CPU" in refusal("predict", plain_run, videos / "up/000.mp4")
    monkeypatch.setattr(Network, "to", full)
    with pytest.raises(pipeline.UserError, match="model alone"):
        pipeline.load(plain_run)


@pytest.mark.parametrize(
    ("variables", "visible", "taken"),
    [
        ({"SLURM_GPUS_PER_TASK": "1"}, 1, [0, 0, 0]),
        ({"SLURM_GPUS_PER_TASK": "1", "SLURM_GPU_BIND": "none"}, 3, [0, 1, 2]),
        ({"SLURM_NTASKS_PER_GPU": "1"}, 1, [0, 0, 0]),
        ({"WORLD_SIZE": "1"}, 3, [0, 1, 2]),
        ({"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}, 2, [1, 1, 1]),  # torchrun within a task
        ({f"SUBMITIT_LOCAL_{name}": n for name, n in [("GLOBALID", 1), ("NTASKS", 2), ("LOCALID", 1)]}, 2, [1, 1, 1]),
    ],
)
def test_slurms_tasks_each_take_their_own_gpu(gpu, monkeypatch, variables, visible, taken):
    gpu()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    for task, number in enumerate(taken):
        for name, value in ({"SLURM_PROCID": task, "SLURM_LOCALID": task, "SLURM_NTASKS": 3} | variables).items():
            monkeypatch.setenv(name, str(value))
        assert World(*cluster.place()[:3]).device(None) == torch.device("cuda", number)


def test_ranks_that_would_share_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="one"))
    with pytest.raises(pipeline.UserError, match="2 ranks have only 1 GPUs"):
        monkeypatch.setattr(World, "gather", lambda world, value: [value, value])
        World(0, 2).require_own_gpus(torch.device("cuda", 0))
