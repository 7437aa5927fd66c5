import subprocess
import sys

import pytest

from tests.helpers import clipline, lines, losses, summary, train


def test_a_gpu_gets_the_same_batches_and_learns_alike_across_a_resume(gpu_environment, small, tmp_path):
    def on_gpu(*arguments):
        subprocess.run([sys.executable, "-m", "pipeline", *arguments], env=gpu_environment, check=True)

    options = [*small, "model.dropout=0", "optimizer=sgd", "accumulate=2", "collate.size=96"]  # in shared buffers
    on_cpu = train("cpu", *options)
    for epochs in (1, 3):
        on_gpu("train", *options, f"epochs={epochs}", "resume=auto", "hydra.run.dir=gpu")
    assert summary(tmp_path / "gpu")["device"] == "cuda"
    clipline("diff", "gpu", on_cpu)
    assert dict(losses(tmp_path / "gpu")) == pytest.approx(dict(losses(on_cpu)), abs=0.05)  # bfloat16

    on_gpu("evaluate", "gpu", "--output", "there")
    clipline("evaluate", "gpu", "--output", "here")
    for there, here in zip(lines("there/predictions.jsonl"), lines("here/predictions.jsonl"), strict=True):
        assert there["scores"] == pytest.approx(here["scores"], abs=0.02)
