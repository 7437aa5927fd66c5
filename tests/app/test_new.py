"""`clipline new`, and the project that it writes."""

import ast
import json
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from pipeline.app.commands.new import package_name
from tests.helpers import REPOSITORY, clipline, exit_code, forked, refusal, snapshot


@pytest.fixture
def written(tmp_path):
    clipline("new", "My bird-songs")
    return tmp_path / "My bird-songs"


@pytest.mark.parametrize(
    ("folder", "package"),
    [
        ("Bird-Songs", "bird_songs"),
        ("my  project (2)", "my_project_2"),
        ("Vögel", "vogel"),
        ("鳥", "my_project"),
        ("2026 study", "project_2026_study"),
        ("torch", "torch_project"),
        ("pipeline", "pipeline_project"),
        ("json", "json_project"),
        ("class", "class_project"),
        ("tests", "tests_project"),
    ],
)
def test_the_package_can_be_imported_and_hides_no_other(folder, package):
    assert package_name(folder) == package


def test_it_is_small_and_imports_only_what_the_reference_lists(written):
    files = [*written.rglob("*.py"), *written.rglob("*.yaml")]
    assert sum(len(path.read_text().splitlines()) for path in files) <= 200
    assert not any(b"my_project" in content for content in snapshot(written).values())
    listed = re.findall(r"from (\S+) import (\w+)", (REPOSITORY / "docs/reference/api.md").read_text())
    used = set()
    for path in written.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                used |= {(node.module, each.name) for each in node.names}
            elif isinstance(node, ast.Attribute):
                used.add((ast.unparse(node.value), node.attr))
    ours = {each for each in used if each[0].partition(".")[0] == "pipeline" and "(" not in each[0]}
    assert len(ours) > 8 and ours <= set(listed)


def test_it_passes_ruff_under_its_own_settings(written):
    for command in (["check"], ["format", "--check"]):
        done = subprocess.run([sys.executable, "-m", "ruff", *command], cwd=written, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_its_own_tests_pass(written, monkeypatch):
    monkeypatch.chdir(written)
    only_pytest = ["-p", "no:cacheprovider", "--disable-plugin-autoload"]
    assert exit_code(forked(lambda: sys.exit(pytest.main([*only_pytest, "-k", "with_activity"])))) == 0


@pytest.mark.parametrize("name", ["README.md", "conf", "mine/fields/activity.py", "outputs"])
def test_a_file_in_the_way_stops_it_before_anything_is_written(name, tmp_path):
    Path("mine", name).parent.mkdir(parents=True)
    Path("mine", name).write_text("mine")
    assert f"mine/{name}" in refusal("new", "mine")
    assert list(snapshot(tmp_path).values()) == [b"mine"]


def test_it_writes_beside_other_files_in_the_working_folder(tmp_path, monkeypatch):
    Path("birds/clips").mkdir(parents=True)
    Path("birds/clips/a.mp4").write_text("mine")
    monkeypatch.chdir("birds")
    clipline("new", ".")
    assert Path("clips/a.mp4").read_text() == "mine" and Path("birds/models/differences.py").is_file()


@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ({"vcs_info": {"vcs": "git", "commit_id": "abc"}}, "git+file:///a%20b/clipline@abc"),
        ({"dir_info": {}}, "file:///a%20b/clipline"),
    ],
)
def test_it_depends_on_the_very_clipline_that_was_installed(monkeypatch, kind, place):
    origin = {"url": "file:///a%20b/clipline", **kind}
    read = metadata.PathDistribution.read_text

    def from_git(self, name):
        return json.dumps(origin) if name == "direct_url.json" else read(self, name)

    monkeypatch.setattr(metadata.PathDistribution, "read_text", from_git)
    clipline("new", "mine")
    dependencies = tomllib.loads(Path("mine/pyproject.toml").read_text())["project"]["dependencies"]
    assert dependencies == [f"clipline @ {place}"]
