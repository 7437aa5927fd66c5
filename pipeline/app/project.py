"""A project of one's own: a folder whose conf/ is searched before Clipline's, and whose code can be imported."""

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
# Any other Hydra app has a conf/ too, and must not have it mistaken for ours.
MARK = re.compile(rb"^\s*\[tool\.clipline\]", re.MULTILINE)


def find_project() -> Path | None:
    """The one that CLIPLINE_PROJECT names, or else the running script's, or else the working folder's."""
    if named := os.environ.get(VARIABLE):
        folder = Path(named).expanduser().absolute()
        if not folder.is_dir():
            raise UserError(f"{VARIABLE}={named}: there is no such folder. Name a project's folder, or unset it.")
        return folder
    here = Path.cwd()
    nearest = next((each for each in (here, *here.parents) if os.path.isfile(each / "pyproject.toml")), here)
    return next(filter(_is_project, (Path(sys.path[0]).absolute(), nearest)), None)


def _is_project(folder: Path) -> bool:
    file = folder / "pyproject.toml"
    return os.access(file, os.R_OK) and MARK.search(file.read_bytes()) is not None


def make_importable() -> None:
    """Puts the project on Python's path, where `python train.py` has it and an installed command does not."""
    project = find_project()
    if project and str(project) not in sys.path:
        sys.path.insert(1, str(project))


def own_conf() -> Path | None:
    project = find_project()
    return project / "conf" if project and (project / "conf").is_dir() else None


def choice_files(group: str) -> dict[str, Path]:
    """Each choice of a group, by its name. The project's hides one of the same name of ours."""
    return {path.stem: path for conf in (CONF, own_conf()) if conf for path in sorted(conf.glob(f"{group}/*.yaml"))}


def read_choices(group: str) -> dict[str, dict[str, Any]]:
    """What each choice's own file holds. A file with a mistake is left for Hydra to refuse, if it is ever chosen."""
    return {name: _parsed(path.read_bytes()) for name, path in choice_files(group).items()}


def chosen_by(experiment: str) -> dict[str, str | None]:
    """The choice of an experiment, or of one that it builds on, in each group. It is None where only a root is set."""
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
    """Hydra's way to search a folder before the app's own. It leaves the process's other Hydra apps alone."""

    @classmethod
    def register(cls) -> None:
        Plugins.instance().register(cls)

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        is_ours = any(each.provider == "main" and each.path == str(CONF) for each in search_path.get_path())
        if is_ours and (conf := own_conf()):
            search_path.prepend("project", f"file://{conf}", anchor=SearchPathQuery(provider="main"))
