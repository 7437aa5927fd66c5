import math
from pathlib import Path

import pipeline
import pytest

EXPERIMENTS = sorted(path.stem for path in Path(__file__).parents[1].glob("conf/experiment/*.yaml"))


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_loaders_workers_ranks_and_resuming_change_no_batch(experiment):
    pipeline.check_contract(pipeline.compose(f"experiment={experiment}", "batch_size=8"))


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_it_trains(experiment, tmp_path):
    config = pipeline.compose(f"experiment={experiment}", "epochs=1", "steps_per_epoch=3", "val_steps_per_epoch=1")
    summary = pipeline.train(config, tmp_path)
    assert summary["steps"] == 3
    assert math.isfinite(summary["val_loss"])
