"""What `loader=threads` must do beyond the contract, because its workers share a process with the training loop."""

import multiprocessing
import threading
import time

import pytest
import torch

import pipeline
from pipeline.arrays.descriptors import DescriptorReader
from pipeline.loading.in_threads import LoaderThread, seeded_torch
from tests.helpers import ARRAYS, in_classes, losses, train, weights, write_arrays

THREADS = ["loader=threads", "loader.num_workers=3"]
TRANSFORMS = ["ColorJitter, hue: 0.4", "RandomErasing", "RandAugment", "GaussianBlur, kernel_size: 3"]


def test_weights_are_the_same_with_transforms_and_dropout_and_no_process_starts(small, monkeypatch):
    listed = ",".join(f"{{_target_: torchvision.transforms.v2.{each}}}" for each in TRANSFORMS)
    options = [*small, f"collate.transforms=[{listed}]", "epochs=2"]
    plain = train("plain", *options)
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", None)
    threaded = train("threaded", *options, *THREADS)
    assert (weights(threaded), losses(threaded)) == (weights(plain), losses(plain))
    assert not [thread for thread in threading.enumerate() if isinstance(thread, LoaderThread)]


def in_a_loader_thread(function):
    results = []
    thread = LoaderThread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_a_thread_draws_what_the_global_generator_would():
    def draw():
        with seeded_torch(7):
            ones = torch.ones(20)
            tensors = [torch.rand(3), torch.randn_like(ones), ones.clone().uniform_(), torch.multinomial(ones, 2)]
            tensors += [torch.distributions.Beta(1.0, 2.0).sample(), torch.randperm(9), torch.bernoulli(ones / 2)]
            return [tensor.tolist() for tensor in tensors]

    def drop():
        with seeded_torch(7), pytest.raises(pipeline.UserError, match="dropout"):
            torch.nn.Dropout()(torch.ones(3))

    state = torch.get_rng_state()
    assert in_a_loader_thread(draw) == draw()
    in_a_loader_thread(drop)
    assert torch.equal(state, torch.get_rng_state())


def test_a_reader_that_is_not_known_to_be_safe_reads_alone(monkeypatch):
    def watched(*given, read=DescriptorReader.read):
        inside.append(1)
        time.sleep(0.001)
        most.append(len(inside))
        inside.pop()
        return read(*given)

    inside, most = [], []
    write_arrays(in_classes(6))
    monkeypatch.setattr(DescriptorReader, "read", watched)
    with pipeline.open_batches(
        pipeline.compose(*ARRAYS, *THREADS, "batch_size=2", "epochs=3", "cache=none")
    ) as batches:
        assert len(list(batches)) == 15
    assert set(most) == {1}


def test_a_read_that_hangs_is_named(small, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(pipeline.video.VideoReader, "read", lambda *_: released.wait())
    config = pipeline.compose(*small, *THREADS, "cache=none", "loader.timeout=0.2")
    with pipeline.open_batches(config) as batches:
        with pytest.raises(pipeline.UserError, match=r"\.mp4: reading took over 0.2 s"):
            next(batches)
        released.set()
