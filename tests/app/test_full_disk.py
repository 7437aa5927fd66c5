"""A full disk costs a command its work, and nothing else. The limit on a file's size stands in for one."""

import errno
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from pipeline.common.files import write_array
from tests.helpers import clipline, refusal, snapshot, train


@contextmanager
def room_for(size):
    """Tests that use it take `capsys`, because pytest would otherwise catch their output in a file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: content for path, content in snapshot(folder).items() if content}  # a lock is an empty file


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("new out/project", "out/project"),
        ("new out", "out"),
        ("replay {run} --step 0 --save out/mine.pt", "out/mine.pt"),
        ("replay {run} --step 0 --picture out/batch.png", "out/batch.png"),
        ("prepare {videos}/up out --workers 2", ".mp4"),
    ],
)
def test_a_command_names_its_file_changes_nothing_and_works_later(command, named, plain_run, videos, capsys):
    (out := Path("out")).mkdir()
    (out / "mine.pt").write_text("an earlier batch")
    arguments = command.format(run=plain_run, videos=videos).split()
    with room_for(1000):
        said = refusal(*arguments)
    assert f"{named} was not written: File too large. Free some space, and run the same command again." in said
    assert contents(out) == {out / "mine.pt": b"an earlier batch"}
    assert not list(out.rglob("*.part")) and not (out / "project").exists()
    clipline(*arguments)
    assert len(contents(out)) > 1


def test_a_run_that_could_not_be_recorded_does_not_take_its_folder(small, plain_run, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr("pipeline.runs.record.write_parts", no_room)  # the items, which come after run.json
        assert "run was not written: No space left" in refusal("train", *small, "epochs=0", "hydra.run.dir=run")
    assert not contents(Path("run"))
    train("run", *small, "epochs=0")


def test_a_small_array_is_not_cut_short_in_silence(capsys):
    with room_for(300), pytest.raises(OSError, match=r"features\.npy was not written"):
        write_array(Path("features.npy"), np.zeros(100, np.float32))
    assert not list(Path().iterdir())


def test_a_redirected_output_is_named(plain_run, videos, monkeypatch, capsys):
    arguments = ["predict", plain_run, videos / "up/000.mp4", "--views", 1, "--crops", 1]
    clipline(*arguments)  # which indexes it
    with open("lines.txt", "w") as file, monkeypatch.context() as redirected:
        redirected.setattr(sys, "stdout", file)
        file.write(" " * 10**7)
        file.flush()
        with room_for(10**7):
            assert "The standard output was not written: File too large" in refusal(*arguments)
