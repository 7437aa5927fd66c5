"""Finds the user's project: a folder whose conf/ is searched before Clipline's, and whose code can be imported."""

import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

from pipeline.common.files import shipped
from pipeline.errors import UserError

CONF = shipped("conf")
VARIABLE = "CLIPLINE_PROJECT"
# This line in pyproject.toml marks a project. A conf/ folder is not enough, because other Hydra apps have one too.
MARK = re.compile(rb"^\s*\[tool\.clipline\]", re.MULTILINE)


def find_project() -> Path | None:
    """Returns the project that CLIPLINE_PROJECT names, or else that of the running script or the working folder."""
    if named := os.environ.get(VARIABLE):
        folder = Path(named).expanduser().absolute()
        if not folder.is_dir():
            raise UserError(f"{VARIABLE}={named}: there is no such folder. Name a project's folder, or unset it.")
        return folder
    here = Path.cwd()
    nearest = next((parent for parent in (here, *here.parents) if os.path.isfile(parent / "pyproject.toml")), here)
    return next(filter(_is_project, (Path(sys.path[0]).absolute(), nearest)), None)


def _is_project(folder: Path) -> bool:
    file = folder / "pyproject.toml"
    return os.access(file, os.R_OK) and MARK.search(file.read_bytes()) is not None


def make_importable() -> None:
    """Adds the project to `sys.path`. `python train.py` does that by itself, but an installed command does not."""
    project = find_project()
    if project and str(project) not in sys.path:
        sys.path.insert(1, str(project))


def own_conf() -> Path | None:
    project = find_project()
    return project / "conf" if project and (project / "conf").is_dir() else None


def choice_files(group: str) -> dict[str, Path]:
    """Returns the file of each choice in a group, by name. A project's file replaces ours of the same name."""
    return {path.stem: path for conf in (CONF, own_conf()) if conf for path in sorted(conf.glob(f"{group}/*.yaml"))}


def read_choices(group: str) -> dict[str, dict[str, Any]]:
    """Returns the contents of each choice's YAML file.

    An invalid file gives {}, and Hydra reports it if it is chosen.
    """
    return {name: _parsed(path.read_bytes()) for name, path in choice_files(group).items()}


def chosen_by(experiment: str) -> dict[str, str | None]:
    """Returns an experiment's choice in each group, including the choices of experiments that it builds on.

    The choice for `data` is None if the experiment sets only `data.root`.
    """
    content = read_choices("experiment").get(experiment, {})
    choices: dict[str, str | None] = {}
    for entry in content.get("defaults") or ():
        if isinstance(entry, dict):
            choices |= {name.rpartition("/")[2]: choice for name, choice in entry.items()}
        elif (other := entry.removeprefix("/experiment/").removesuffix(".yaml")) != experiment:
            choices |= chosen_by(other)
    if "root" in (content.get("data") or {}):
        choices.setdefault("data", None)
    return choices


@cache  # each override asks for its group's files
def _parsed(text: bytes) -> dict[str, Any]:
    try:
        content = yaml.safe_load(text)
    except yaml.YAMLError:
        return {}
    return content if isinstance(content, dict) else {}


class ProjectFirst(SearchPathPlugin):
    """Makes Hydra search the project's conf/ before ours. It does not affect other Hydra apps in the process."""

    @classmethod
    def register(cls) -> None:
        Plugins.instance().register(cls)

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        is_ours = any(entry.provider == "main" and entry.path == str(CONF) for entry in search_path.get_path())
        if is_ours and (conf := own_conf()):
            search_path.prepend("project", f"file://{conf}", anchor=SearchPathQuery(provider="main"))
