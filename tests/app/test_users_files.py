"""We replace only the files that we wrote, store no secret, and make no copy more readable than its source."""

import os
import shutil
import stat
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import pipeline
from tests.helpers import (
    ARRAYS,
    AWKWARD,
    clipline,
    exit_code,
    forked,
    in_classes,
    lines,
    refusal,
    snapshot,
    train,
    write_arrays,
)

QUICK = [*ARRAYS, "loader.num_workers=0"]
SECRET = "hunter2-s3cr3t"


@pytest.fixture(autouse=True)
def arrays(elsewhere):
    write_arrays(in_classes(5))
    before = os.umask(0o022)
    yield
    os.umask(before)


def own_file(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize("name", ["items.jsonl", "excluded.jsonl", "report.html", "batch.jpg", "adapter/notes.txt"])
def test_a_new_run_replaces_no_file_in_its_folder(name):
    own_file(f"out/{name}")
    assert "is not this run's" in refusal("train", *QUICK, "hydra.run.dir=out")
    assert snapshot(Path("out")) == {Path("out", name): b"mine"}


def test_a_loader_leaves_another_hydra_apps_config_alone():
    own_file("out/.hydra/config.yaml")
    with pytest.raises(pipeline.UserError, match="is not this run's"):
        list(pipeline.DataLoader(pipeline.compose(*QUICK), folder="out"))


def test_reports_and_evaluations_replace_only_their_own_files():
    run = train("run", *QUICK)
    for name in ("report.html", "scores/metrics.json"):
        own_file(name)
    assert "not a report of Clipline's" in refusal("report", ".")
    assert "would be replaced" in refusal("evaluate", run, "--output", "scores")
    assert "would be replaced" in refusal("evaluate", run, "--output", run)
    assert Path("report.html").read_text() == Path("scores/metrics.json").read_text() == "mine"
    for _ in range(2):
        clipline("evaluate", run, "--output", "other")


def test_a_file_in_the_way_of_a_named_output_is_kept_and_our_own_is_not():
    run = train("run", *QUICK, "epochs=2")
    own_file("batch.pt")
    for step in (0, 1):
        clipline("replay", run, "--step", step, "--save", "batch.pt")
    assert [path.read_text() for path in Path().glob("*.bak")] == ["mine"]


def test_extract_neither_replaces_nor_trusts_a_file_that_it_did_not_write():
    clipline("extract", "features", *QUICK)
    write_arrays(["a/new"])
    own_file("features/a/new.npy.npy")
    assert "not written by clipline extract" in refusal("extract", "features", *QUICK)


@pytest.fixture
def source():
    Path("source").mkdir()
    shutil.copy(AWKWARD / "base.mp4", "source/a.mp4")
    clipline("prepare", "source", "copy", "--workers", 0)


def test_prepare_replaces_only_its_own_copy_of_the_same_source(source):
    shutil.copytree("source", "other")
    assert "is not a copy that prepare made" in refusal("prepare", "other", "copy")
    shutil.copy(AWKWARD / "base.mp4", "source/b.mp4")
    for name in ("b", "a"):
        own_file(f"copy/{name}.mp4")
        assert f"{name}.mp4 exists" in refusal("prepare", "source", "copy")
        assert Path(f"copy/{name}.mp4").read_text() == "mine"
        Path(f"copy/{name}.mp4").unlink()


def test_a_second_prepare_on_one_destination_is_refused(source):
    def second():
        assert "Another prepare" in refusal("prepare", "source", "copy")

    def first(task):
        assert exit_code(forked(second)) == 0
        return one(job, task)

    from pipeline.video.prepare import Prepare

    job, one = Prepare(source="source", destination="copy", workers=0), Prepare._one
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Prepare, "_one", lambda self, task: first(task) if self is job else one(self, task))
        assert [result.failure for result in job.run()] == [None]


@pytest.mark.parametrize("gone", [["last", "previous", "best"], ["last", "previous"]])
def test_a_resume_deletes_no_logs_where_the_checkpoints_are_gone(gone):
    run = train("run", *QUICK, "epochs=3", "optimizer.lr=0")  # so that the first epoch stays the best
    for name in gone:
        (run / f"checkpoints/{name}.pt").unlink()
    before = snapshot(run)
    assert "logs of 3 steps" in refusal(
        "train", *QUICK, "epochs=3", "optimizer.lr=0", "resume=auto", "hydra.run.dir=run"
    )
    assert snapshot(run) == before


def test_a_loader_that_starts_again_keeps_the_earlier_log_and_weights():
    config = pipeline.compose(*QUICK, "sampler=weighted")
    with pipeline.DataLoader(config, folder="out") as loader:
        list(loader)
        loader.set_weights(range(8))
        list(loader)
    before = {**snapshot(Path("out/mappings/train")), **snapshot(Path("out/weights"))}
    with pipeline.DataLoader(config, folder="out") as loader:
        list(loader)
    assert len(before) == 2 and len(lines("out/mappings/train/rank0.jsonl")) == 1
    assert {path: Path(f"{path}.1.bak").read_bytes() for path in before} == before


def test_no_secret_is_stored_and_a_root_from_the_environment_is(project, monkeypatch, capsys):
    project(
        "my_parts.py",
        """
        from pipeline.callbacks.base import Callback
        from pipeline.models.small import Linear

        class Hook(Callback):
            url: str

            def start(self, loop):
                open("seen", "w").write(self.url)
                open("run/for_loggers", "w").write(str(loop.config))

        class Private(Linear):
            login: str
        """,
    )
    variables = {"HOOK": f"{SECRET}1", "HF_TOKEN": f"{SECRET}2", "ROOT": "data", "SEED": "3"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    options = [*QUICK, "data.root=${oc.env:ROOT}", "seed=${oc.env:SEED}", "model._target_=my_parts.Private"]
    options += ["+callbacks.hook._target_=my_parts.Hook", "+callbacks.hook.url=to/${oc.env:HOOK}"]
    run = train("run", *options, f"+model.login={SECRET}2")  # as a shell passes $HF_TOKEN
    train(run, *options, "+model.login=${oc.env:HF_TOKEN}", "resume=auto", "epochs=2", report=True)
    assert Path("seen").read_text() == f"to/{SECRET}1"
    for name in ("HOOK", "ROOT", "SEED"):
        monkeypatch.delenv(name)
    clipline("evaluate", run)
    clipline("extract", run / "features", "--from", run)
    assert [path for path, content in snapshot(run).items() if SECRET.encode() in content] == []
    monkeypatch.delenv("HF_TOKEN")
    assert "model.login needs the environment variable HF_TOKEN" in refusal("evaluate", run)


def test_the_password_of_an_mlflow_server_reaches_no_log(monkeypatch):
    class Unreachable(Exception):
        message = property(str)

    def client(uri):  # MLflow's own errors quote the whole address
        raise Unreachable(f"API request to {uri}/api/2.0/mlflow/experiments failed")

    mlflow = Mock(MlflowClient=client, MlflowException=Unreachable, __spec__=Mock())
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    monkeypatch.setitem(sys.modules, "mlflow.entities", mlflow.entities)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://anna:{SECRET}@localhost/runs")
    message = refusal("train", *QUICK, "callbacks=[mlflow]", "hydra.run.dir=run")
    for text in (message, Path("run/train.log").read_text()):
        assert "localhost/runs" in text and SECRET not in text


def test_the_folders_that_we_make_for_caches_and_indexes_are_private(monkeypatch):
    monkeypatch.setenv("CLIPLINE_HOME", "home")
    train("run", *QUICK, "cache=shared", "data.save_catalog_from=1")
    made = list(Path("home").rglob("*"))
    assert {".frames1", ".jsonl", ".catalog"} <= {path.suffix for path in made}
    assert [path for path in made if mode(path) & 0o077] == []


def test_a_users_folder_keeps_its_access_and_private_files_stay_private_in_it():
    for name in ("cache", "indexes"):
        Path(name).mkdir(0o755)
    Path("data/a").chmod(0o700)
    Path("data/b/0.npy").chmod(0o600)
    train("run", *QUICK, "cache=shared", "cache.dir=cache", "data.index_dir=indexes")
    assert sorted(map(mode, Path("cache").glob("*.frames1"))) == [0o600] * 6 + [0o644] * 4
    assert {mode(path) for path in [Path("cache"), Path("indexes"), *Path("indexes").iterdir()]} == {0o755}


def test_a_private_archive_gives_a_private_cache():
    Path("cache").mkdir(0o755)
    Path(shutil.make_archive("clips", "tar", "data")).chmod(0o600)
    train("run", *QUICK, "data.root=clips.tar", "cache=shared", "cache.dir=cache")
    assert set(map(mode, Path("cache").glob("*.frames1"))) == {0o600}


def test_a_home_that_a_lab_shares_keeps_its_access(monkeypatch):
    monkeypatch.delenv("CLIPLINE_HOME")
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    Path("clipline").mkdir()
    Path("clipline").chmod(0o770)
    train("run", *QUICK)
    assert mode("clipline") == 0o770 and list(Path("clipline").iterdir())


def test_a_hidden_setting_cannot_change_unnoticed(project, monkeypatch):
    project("my_parts.py", "from pipeline.models.small import Linear\nclass Own(Linear):\n    variant: str")
    options = [*QUICK, "model._target_=my_parts.Own", "+model.variant=${oc.env:VARIANT}", "resume=auto"]
    for variant in ("narrow", "broader", "narrow"):
        monkeypatch.setenv("VARIANT", variant)
        clipline("train", "-m", *options, "hydra.sweep.dir=sweep")
    assert len(list(Path("sweep").glob("*/run.json"))) == 2
    monkeypatch.setenv("VARIANT", "broader")
    assert "VARIANT had another value" in refusal("evaluate", "sweep/0")
    assert "VARIANT had another value" in refusal("train", *options, "epochs=2", "hydra.run.dir=sweep/0")


def test_a_secret_that_was_stored_as_it_is_goes_no_further(project, monkeypatch):
    project("my_parts.py", "from pipeline.models.small import Linear\nclass Own(Linear):\n    login: str")
    options = [*QUICK, "model._target_=my_parts.Own"]
    train("old", *options, "+model.login=stored-in-the-open")
    monkeypatch.setenv("MY_TOKEN", "stored-in-the-open")
    run = train("new", *options, "+model.login=${oc.env:MY_TOKEN}", "resume=old", "epochs=2", report=True)
    assert [path for path, content in snapshot(run).items() if b"stored-in-the-open" in content] == []


def test_copies_and_pictures_of_private_videos_are_private(own_videos, small):
    own_videos.chmod(0o700)
    run = train("run", *small, f"data.root={own_videos}", "epochs=1", "steps_per_epoch=1", report=True)
    (own_videos / "up/000.mp4").rename(own_videos / "down/only.mp4")
    for path in own_videos.glob("down/0*"):
        path.unlink()
    clipline("prepare", own_videos / "down", "copy")
    assert {mode(path) for path in (run / "batch.jpg", run / "report.html", "copy/only.mp4")} == {0o600}
