import threading
from types import SimpleNamespace

import psutil
import pytest

import pipeline
from pipeline.training.meter import Meter
from pipeline.training.world import World
from tests.helpers import wait_for


@pytest.fixture
def unmeasured_memory():
    """Here it is measured."""


def test_steps_go_on_and_workers_are_forked_while_memory_is_measured(small, monkeypatch):
    released, waits = threading.Event(), []

    def slow_worker():
        waits.append(released.wait(30))
        return SimpleNamespace(pss=700e6, uss=0)

    monkeypatch.setattr(psutil.Process, "memory_full_info", lambda self: SimpleNamespace(pss=300e6, uss=0))
    monkeypatch.setattr(psutil.Process, "children", lambda *_, **__: [SimpleNamespace(memory_full_info=slow_worker)])
    meter = Meter(World())

    def memory(batch):
        record, _ = meter.finish(batch.receipt, {}, 0)
        return record["memory_mb"]

    with pipeline.open_batches(pipeline.compose(*small, "loader=respawn", "epochs=2")) as batches:
        batch = next(batches)
        assert [memory(batch), *map(memory, batches)] == [300] * 8
    released.set()
    wait_for(lambda: memory(batch) == 1000, 10)
    assert waits == [True]
