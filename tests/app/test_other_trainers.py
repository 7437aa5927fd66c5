"""The examples, killed and resumed, get the very batches that Clipline's own loop does."""

import os
import signal
from importlib import import_module
from unittest.mock import Mock

import pytest
import torch
import torch._dynamo  # or every forked rank would import it for its optimizer

import pipeline
from examples.small_network import SmallNetwork
from tests.helpers import clipline, exit_code, forked, lines
from tests.training.test_distributed import LOOPBACK, free_port


def run_example(main, ranks, options, killed_at=None):
    """Returns the ranks' exit codes. Each rank notes the steps that its model really learns from."""
    port = free_port()

    def rank(number):
        if ranks > 1:
            place = {"RANK": number, "LOCAL_RANK": number, "GROUP_RANK": 0, "WORLD_SIZE": ranks, "MASTER_PORT": port}
            place |= {"LOCAL_WORLD_SIZE": ranks, "TORCHELASTIC_RUN_ID": "test"}
            os.environ |= LOOPBACK | {name: str(value) for name, value in place.items()}
        forward = SmallNetwork.forward

        def watched(self, inputs, labels, receipt):
            assert len(inputs) == len(receipt.items) > 0
            if torch.is_grad_enabled():
                if receipt.step == killed_at:
                    os.kill(os.getpid(), signal.SIGKILL)
                with open(f"seen{number}.jsonl", "a") as file:
                    print(receipt.step, file=file)
            return forward(self, inputs, labels, receipt)

        SmallNetwork.forward = watched
        main("theirs", *options)

    return [exit_code(each, 60) for each in [forked(rank, number) for number in range(ranks)]]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("trainer", ["lightning", "huggingface", "accelerate"])
def test_a_killed_and_resumed_trainer_sees_the_batches_of_our_own_loop(small, plain_run, trainer, ranks):
    main = import_module(f"examples.with_{trainer}").main
    options = [*small, "checkpoint_every=2", "device=cpu", f"loader.num_workers={2 - ranks}"]
    for step in (3, 7):  # each in the middle of an epoch, one step after a checkpoint
        assert all(run_example(main, ranks, options, killed_at=step))
    assert run_example(main, ranks, options) == [0] * ranks
    for number in range(ranks):
        assert lines(f"seen{number}.jsonl") == [0, 1, 2, 2, 3, 4, 5, 6, 6, 7, 8, 9, 10, 11]
    clipline("diff", "theirs", plain_run)
    clipline("replay", "theirs")


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["lightning", "huggingface"])
def test_a_checkpoint_on_an_epochs_last_step_resumes_with_the_next_epoch(small, trainer):
    main = import_module(f"examples.with_{trainer}").main
    options = [*small, "checkpoint_every=2", "device=cpu", "loader.num_workers=0"]
    assert all(run_example(main, 1, options, killed_at=5))
    assert run_example(main, 1, options) == [0]
    assert lines("seen0.jsonl") == [0, 1, 2, 3, 4, *range(4, 12)]
    clipline("replay", "theirs")


@pytest.mark.slow
def test_lightnings_own_checkpoints_at_an_epochs_end_resume_the_data_too(small, plain_run):
    main, options = import_module("examples.with_lightning").main, [*small, "device=cpu", "loader.num_workers=0"]
    assert all(run_example(main, 1, options, killed_at=5))
    assert run_example(main, 1, options) == [0]
    assert lines("seen0.jsonl") == [0, 1, 2, 3, 4, *range(4, 12)]
    clipline("diff", "theirs", plain_run)


@pytest.mark.slow
def test_a_scheduler_added_to_the_accelerate_example_steps_once_a_step_on_two_ranks(small, monkeypatch):
    example = import_module("examples.with_accelerate")

    def with_a_scheduler(self, model, optimizer, prepare=example.Accelerator.prepare):
        model, optimizer, scheduler = prepare(self, model, optimizer, torch.optim.lr_scheduler.LinearLR(optimizer))
        optimizer.step()
        scheduler.step()
        assert scheduler.state_dict()["last_epoch"] == 1
        return model, optimizer

    monkeypatch.setattr(example.Accelerator, "prepare", with_a_scheduler)
    assert run_example(example.main, 2, [*small, "epochs=0", "device=cpu"]) == [0, 0]


@pytest.mark.slow
def test_lightning_tells_deepspeed_a_ranks_share_of_the_batch(small):
    loader, strategy = pipeline.DataLoader(pipeline.compose(*small), rank=0, world_size=2), Mock()
    strategy.lightning_module.trainer.fit_loop._data_source.dataloader.return_value = loader
    told = import_module("lightning.pytorch.strategies").DeepSpeedStrategy._auto_select_batch_size(strategy)
    with loader:
        assert told == len(next(iter(loader))["inputs"]) == 3
