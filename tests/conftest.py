import atexit
import ctypes
import gc
import importlib
import json
import multiprocessing
import os
import platform
import shutil
import site
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings

from pipeline.catalog.sources.synthetic import Synthetic
from tests import hydra_memory
from tests.helpers import REPOSITORY, WORKERS, forget_modules, train

# Variables that point a library at a cache, an account or a server of the user's.
USERS_OWN = ("XDG_", "HF_", "HUGGING", "TRANSFORMERS_", "TORCH_HOME", "TIMM_", "MPLCONFIGDIR", "NETRC")
USERS_OWN += ("AWS_", "GOOGLE_", "CLOUDSDK_", "RCLONE_", "MLFLOW_", "WANDB_", "CLIPLINE_PROJECT")


def move_into_an_empty_home():
    """So that no test passes by what this machine happens to hold, such as a downloaded model."""
    empty = tempfile.mkdtemp(prefix="clipline-tests-")
    atexit.register(shutil.rmtree, empty, ignore_errors=True)
    for name in [name for name in os.environ if name.startswith(USERS_OWN)]:
        del os.environ[name]
    os.environ.update(HOME=empty, PYTHONUSERBASE=site.getuserbase())
    os.environ.update(XDG_CACHE_HOME=f"{empty}/cache", HF_HOME=f"{empty}/huggingface", TORCH_HOME=f"{empty}/torch")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")  # nor may a cloud machine's own account


move_into_an_empty_home()
settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# Weights are compared bit for bit between processes, and tests fork, which neither CUDA nor a thread pool survives.
# So this process hides the GPUs, and tests/training/test_gpu.py hands them to processes of its own.
WITH_GPUS = dict(os.environ)
os.environ |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
torch.set_num_threads(1)
multiprocessing.set_forkserver_preload(["pipeline.app.job", "pipeline.video.reader"])
hydra_memory.install()
gc.set_threshold(20_000)  # Hydra's configs are full of cycles, and searching for them often takes a tenth of the time
os.fsync = lambda file: None  # no test cuts the power


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """A home for each of pytest's processes. They share the generated datasets, which take seconds to make."""
    folder = tmp_path_factory.mktemp("home")
    os.environ["CLIPLINE_HOME"] = str(folder)
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = tmp_path_factory.getbasetemp().with_name("generated")
        shared.mkdir(exist_ok=True)
        (folder / "generated").symlink_to(shared)


@pytest.fixture(autouse=True)
def small_heap():
    """Hides all that is imported by now from the garbage collector, which takes a second to search it.

    It also hands back what a large model has freed, because a fork costs as much as its process holds.
    """
    gc.collect()
    gc.freeze()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(2**26)


@pytest.fixture(scope="session", autouse=True)
def few_processes():
    """A fork takes longer than indexing a test's few files, so only `index_workers` starts a pool."""
    with patch("pipeline.common.processes.core_count", return_value=1):
        yield


@pytest.fixture(autouse=True)
def unmeasured_memory(monkeypatch):
    """Counting the pages of a run's processes takes as long as its steps. tests/training/test_meter.py does so."""
    monkeypatch.setattr("pipeline.training.meter._megabytes", lambda processes: 1)


@pytest.fixture(autouse=True)
def undrawn_charts(request, monkeypatch):
    """Drawing a report's charts takes longer than a small run, so only tests/reporting does it."""
    if request.path.parent.name != "reporting":
        monkeypatch.setattr("pipeline.reporting.charts.data_url", lambda figure: "")


@pytest.fixture(scope="session", autouse=True)
def fixed_timings():
    """So that what `auto` chooses does not depend on how quick or busy this machine is."""
    with (
        patch("pipeline.loading.probe.time_reads", lambda *_: (5e-4, 1e-8)),
        patch("pipeline.loading.tuning.batch_seconds", lambda *_, quick: 1e-4),
    ):
        yield


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr("pipeline.training.intervals.RESAMPLES", 10)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def gpu_environment(home):
    """The environment for a process that may use the GPUs. Skips where there is none."""
    environment = WITH_GPUS | {"CLIPLINE_HOME": os.environ["CLIPLINE_HOME"], "PYTHONPATH": str(REPOSITORY)}
    probe = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    if not shutil.which("nvidia-smi") or subprocess.run(probe, env=environment, capture_output=True).returncode:
        pytest.skip("there is no GPU")
    return environment


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CLIPLINE_TEST_DATA"):
        pytest.skip("CLIPLINE_TEST_DATA is not set")
    return Path(os.environ["CLIPLINE_TEST_DATA"])


@pytest.fixture(scope="session")
def videos(home, tmp_path_factory):
    """Four classes of three synthetic videos. Tests that change them use `own_videos`."""
    root = tmp_path_factory.mktemp("videos")
    for path in Synthetic().folder().glob("*/00[012].mp4"):
        (root / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, root / path.parent.name)
    return root


@pytest.fixture
def own_videos(videos, tmp_path):
    return shutil.copytree(videos, tmp_path / "videos")


@pytest.fixture(scope="session")
def small(videos):
    """8 training videos, in epochs of 4 steps whose last has one clip, and 4 validation videos."""
    sizes = ["sampler.clips_per_video=2", "batch_size=5", "epochs=3", "collate.size=16", "model.width=4"]
    return ["data=folder", f"data.root={videos}", "model.dropout=0.2", *sizes]


@pytest.fixture(scope="session")
def plain_run(small, tmp_path_factory):
    """A run that nothing interrupted. Tests must not change what it holds."""
    return train(tmp_path_factory.mktemp("runs") / "plain", *small, WORKERS)


@pytest.fixture
def projects_come_and_go(monkeypatch):
    """A project's place on Python's path, and its modules, whose names begin with my_, are forgotten afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a file may change twice within a second
    yield
    forget_modules("my_")


@pytest.fixture
def project(tmp_path, projects_come_and_go):
    """Makes the working folder a project, and writes a file into it."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    write("pyproject.toml", "[tool.clipline]")
    return write


@pytest.fixture
def nest(project):
    """Writes `data=mine`, a mix of these sources."""

    def write(**sources):
        mine = {"_target_": "pipeline.catalog.sources.mix.Mix", "weights": [1, 2], "sources": sources}
        project("conf/data/mine.yaml", json.dumps(mine))

    return write
