"""`make gpu` has the checks themselves."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu
from tests.helpers import exit_code, forked


def test_every_check_passes_on_a_gpu(gpu_environment):
    untimed = [name for name in gpu.CHECKS if not name.startswith("cache=")]
    assert subprocess.run([sys.executable, "-m", "benchmarks.gpu", *untimed], env=gpu_environment).returncode == 0


@pytest.mark.slow
def test_without_one_the_table_says_so_and_a_failure_does_not_end_it(small, monkeypatch):
    monkeypatch.setattr(gpu, "SMALL", [*small, "epochs=1", "loader.num_workers=0"])
    monkeypatch.setitem(gpu.CHECKS, "resuming", lambda: 1 / 0)
    assert exit_code(forked(gpu.main, ["resuming", "no_waiting=masked", "one_rank=fsdp"])) == 1
    heading, _, _, _, *rows = Path("outputs/gpu.md").read_text().splitlines()
    assert heading.startswith("No GPU was found")
    assert [row.split("|")[2].strip() for row in rows] == ["FAILED", "skipped", "passed"]
