"""A project's conf/ and code, and what a run records of them."""

import json
import shutil
import subprocess
import sys

import pytest

import pipeline
from tests.helpers import clipline, forget_modules, refusal, summary, train

FIELD = """
    import numpy as np
    from pipeline.loading.fields.base import Field

    class First(Field):
        note: str = ""

        def layout(self, frames):
            return np.dtype(np.float32)

        def value(self, clip):
            return float(clip.numbers[0])
"""


@pytest.fixture
def with_field(project):
    project("my_parts/first.py", FIELD)
    project("conf/fields/first.yaml", "first: {_target_: my_parts.first.First, note: ''}")
    return project


@pytest.fixture
def own_run(with_field, small, tmp_path):
    return train(tmp_path / "run", *small, "epochs=1", "fields=[first]", "model.extra_inputs=[first]")


def leave_the_project(monkeypatch, tmp_path, elsewhere):
    forget_modules("my_")
    sys.path.remove(str(tmp_path))
    monkeypatch.chdir(elsewhere)


def test_its_conf_is_searched_before_ours_from_any_folder_inside(project, monkeypatch):
    project("conf/optimizer/adamw.yaml", "{_target_: pipeline.training.optimizers.stock.AdamW, lr: 0.5}")
    project("notebooks/empty.txt", "")
    monkeypatch.chdir("notebooks")
    assert pipeline.compose().optimizer.lr == 0.5
    assert pipeline.compose("optimizer=sgd").optimizer._target_.endswith("SGD")


def test_another_apps_conf_is_left_alone_and_the_message_says_how_to_use_it(project):
    project("pyproject.toml", "[project]")
    project("conf/model/mine.yaml", "_target_: pipeline.models.small.Tiny")
    project("conf/experiment/default.yaml", "# @package _global_\nepochs: 99")
    assert pipeline.compose().epochs != 99
    assert "[tool.clipline]" in refusal("check", "model=mine")


@pytest.mark.slow
def test_its_default_experiment_gives_way_to_the_command_line(project):
    project("conf/experiment/default.yaml", "# @package _global_\nepochs: 99\nmodel: {width: 7}")
    assert (pipeline.compose().epochs, pipeline.compose("epochs=3").epochs) == (99, 3)
    assert "width" not in pipeline.compose("model=linear").model
    for choice in ("experiment=motion", "~experiment"):
        assert pipeline.compose(choice).epochs != 99
    assert "without a +" in refusal("check", "+experiment=motion")


@pytest.mark.parametrize("body", ["epochs: 3", "defaults: [override /model: motion]"])
def test_an_experiment_whose_header_is_not_its_first_line_is_told_so(project, body):
    project("conf/experiment/mine.yaml", f"# Mine\n# @package _global_\n{body}")
    assert "very first line" in refusal("check", "experiment=mine")


def test_its_choices_and_keys_are_in_the_help_and_the_hints(with_field, capsys):
    with pytest.raises(SystemExit):
        clipline("train", "--help")
    assert " first, " in capsys.readouterr().out.partition("\nfields:")[2].splitlines()[0]
    assert " first, " in refusal("check", "fields=[frist]")
    assert "Did you mean fields.first.note?" in refusal("check", "fields=[first]", "fields.first.nope=a")
    assert pipeline.compose("fields=[first]", "fields.first.note=2024_01 (b)").fields.first.note == "2024_01 (b)"


def test_a_module_that_fails_to_import_another_is_named(with_field, small):
    with_field("my_parts/first.py", "import no_such_library")
    assert "no_such_library" in refusal("check", *small, "fields=[first]")


@pytest.mark.slow
def test_a_run_says_which_module_it_lacks_and_the_fix_works(own_run, videos, tmp_path, tmp_path_factory, monkeypatch):
    leave_the_project(monkeypatch, tmp_path, tmp_path_factory.mktemp("elsewhere"))
    commands = [["predict", own_run, videos / "up"], ["replay", own_run], ["evaluate", own_run, "--views", 1]]
    for command in [*commands, ["export", own_run, "model.pt2"]]:
        message = refusal(*command)
        assert "needs the module my_parts" in message and f"CLIPLINE_PROJECT={tmp_path} " in message
    with pytest.raises(pipeline.UserError, match="needs the module my_parts"):
        pipeline.load(own_run)
    clipline("report", own_run)
    clipline("diff", own_run, own_run)

    monkeypatch.setenv("CLIPLINE_PROJECT", str(tmp_path))
    for command in commands:
        clipline(*command)
    monkeypatch.setenv("CLIPLINE_PROJECT", "nowhere")
    assert "no such folder" in refusal("check")


@pytest.mark.slow
def test_changed_code_is_named_when_a_run_is_replayed_or_resumed(own_run, with_field, small, capsys):
    clipline("replay", own_run)
    assert "has changed" not in "".join(capsys.readouterr())
    with_field("my_parts/first.py", FIELD.replace("[0]", "[1]"))
    forget_modules("my_")
    assert "the code of my_parts.first has changed" in refusal("replay", own_run)
    capsys.readouterr()
    train(own_run, *small, "epochs=2", "fields=[first]", "model.extra_inputs=[first]", "resume=auto")
    assert "the code of my_parts.first has changed" in "".join(capsys.readouterr())
    assert summary(own_run)["steps"] == 8
    assert "the code of my_parts.first has changed" in refusal("replay", own_run)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_run_records_the_projects_commit(with_field, small, tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@b.invalid", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    with_field("my_parts/first.py", f"{FIELD}\n    # edited")
    run = train("run", *small, "epochs=1", "fields=[first]")
    recorded = json.loads((run / "run.json").read_text())["starts"][0]["own_code"]["my_parts"]
    assert (recorded["folder"], recorded["git_commit"]) == (str(tmp_path), git("rev-parse", "HEAD") + "-dirty")
    assert list(recorded["modules"]) == ["my_parts.first"]


@pytest.mark.slow
def test_spawned_workers_import_its_code(with_field, small):
    spawned = ["loader.num_workers=1", "loader.multiprocessing_context=spawn"]
    config = pipeline.compose(*small, "fields=[first]", *spawned)
    with pipeline.DataLoader(config) as loader:
        batch = next(iter(loader))
    assert batch["receipt"].worker == 0 and batch["first"].tolist() == batch["receipt"].frames[:, 0].tolist()


def test_a_key_that_the_yaml_file_lacks_gets_a_fix_that_works(with_field):
    with_field("conf/fields/first.yaml", "first: {_target_: my_parts.first.First}")
    assert "write +fields.first.note=" in refusal("check", "fields=[first]", "fields.first.note=a")
    assert pipeline.compose("fields=[first]", "+fields.first.note=a").fields.first.note == "a"
