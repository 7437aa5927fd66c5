"""The rule by which a newcomer finds a file. `make lint` checks the direction of imports."""

import pkgutil
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib import import_module

import grimp
import pytest
import yaml
from packaging.requirements import Requirement

import pipeline
from pipeline.app.project import CONF
from pipeline.runs.migrations import MOVED, present_target
from tests.helpers import REPOSITORY

FOLDERS = {
    "data": "catalog.sources",
    "sampler": "sampling.samplers",
    "clip": "sampling.clips",
    "fields": "loading.fields",
    "collate": "loading.collate",
    "augment": "loading.augment",
    "cache": "loading.cache",
    "loader": "loading.loader",
    "model": "models",
    "task": "tasks",
    "optimizer": "training.optimizers",
    "method": "training.methods",
    "curriculum": "sampling.curricula",
    "parallel": "training.parallel",
    "callbacks": "callbacks",
}
NO_CLASSES = {"experiment", "hydra", "shared"}
ONLY_IN = {"av": "video audio", "hydra": "app", "omegaconf": "app", "netCDF4": "arrays"}
ONLY_IN |= {"simplejpeg": "images", "requests": "storage", "boto3": "storage", "google": "storage"}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("pipeline", include_external_packages=True, cache_dir=None)


def test_each_folder_of_conf_has_a_folder_of_python_with_its_choices():
    assert {path.name for path in CONF.iterdir() if path.is_dir()} == {*FOLDERS, *NO_CLASSES}
    checked = 0
    for group, folder in FOLDERS.items():
        assert import_module(f"pipeline.{folder}.base").__file__
        for path in (CONF / group).glob("*.yaml"):
            values = yaml.safe_load(path.read_text())
            for key in (group, path.stem):  # a file may set other groups too, and a list's choice is under its name
                if isinstance(values.get(key), dict):
                    values = values[key]
            if target := values.get("_target_"):
                module = pkgutil.resolve_name(target).__module__
                assert module.startswith((f"pipeline.{folder}.", "pipeline.domains.")), path
                assert target.startswith(module), path
                checked += 1
    assert checked > 60


def test_no_folder_is_crowded_and_the_tests_mirror_them():
    source = REPOSITORY / "pipeline"
    modules = Counter(path.parent for path in source.rglob("*.py"))
    assert modules[source] <= 8
    assert max(modules.values()) <= 20
    mirrored = {path.parent.relative_to(REPOSITORY / "tests") for path in (REPOSITORY / "tests").rglob("test_*.py")}
    assert {source / folder for folder in mirrored} <= set(modules)


def test_no_modules_import_each_other_in_a_circle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_libraries_stay_in_their_packages(graph):
    def users(library):
        return {module.split(".")[1] for module in graph.find_modules_that_directly_import(library)}

    assert {name: users(name) for name in ONLY_IN} == {name: set(own.split()) for name, own in ONLY_IN.items()}
    assert "sampling" not in users("torch")


def test_every_public_name_exists():
    assert [getattr(pipeline, name).__name__ for name in pipeline.__all__] == pipeline.__all__


def test_every_moved_target_names_a_class_of_the_same_name():
    assert [pkgutil.resolve_name(present_target(f"pipeline.{old}")).__name__ for old in MOVED] == [
        old.rpartition(".")[2] for old in MOVED
    ]


def test_no_lower_bound_admits_a_release_from_before_numpy_2():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    texts = [*project["dependencies"], *(text for extra in project["optional-dependencies"].values() for text in extra)]
    ranges = {requirement.name: requirement.specifier for requirement in map(Requirement, texts)}
    too_old = {"tensorboard": "2.17.0", "scikit-learn": "1.4.0", "pyarrow": "15.0.2", "scipy": "1.12.0"}
    assert [name for name, version in too_old.items() if version in ranges[name]] == []
