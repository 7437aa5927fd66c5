"""Has Hydra remember what it made of conf/, which no test changes.

Hydra reads and merges the YAML files anew for each config, and twice for each job, which takes longer than a small run.
Values from the command line are still applied each time, and a project's conf/ is always read afresh.
"""

import pickle
from dataclasses import replace

from hydra._internal import config_loader_impl
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import Overrides, create_defaults_list
from hydra._internal.hydra import Hydra
from hydra.utils import instantiate

from pipeline.app import job
from pipeline.app.keys import targets
from pipeline.app.project import CONF

PLAIN_SETTINGS = tuple(f"pipeline.{name}." for name in ("sampling", "loading", "training", "tasks"))
REMEMBERED = {}
get_mode = Hydra.get_mode
read_file = ConfigRepository.load_config
merge_files = ConfigLoaderImpl._compose_config_from_defaults_list


def remembered(repository, key, make):
    """Each caller gets a copy of its own, because Hydra goes on to change it."""
    folders = tuple(source.path for source in repository.get_sources())
    if str(CONF) not in folders or any(source.provider == "project" for source in repository.get_sources()):
        return make()
    if (folders, key) not in REMEMBERED:
        REMEMBERED[folders, key] = pickle.dumps(make())
    return pickle.loads(REMEMBERED[folders, key])


def read_file_once(self, config_path):
    return remembered(self, config_path, lambda: read_file(self, config_path))


def choose_files_once(repo, overrides_list, **options):
    values = Overrides(repo, overrides_list).config_overrides
    choices = [each for each in overrides_list if each not in values]
    key = (*options.items(), *(each.input_line for each in choices))
    chosen = remembered(repo, key, lambda: create_defaults_list(repo, overrides_list=choices, **options))
    return replace(chosen, config_overrides=values)


def merge_files_once(self, defaults, repo):
    return remembered(repo, repr(defaults), lambda: merge_files(self, defaults, repo))


def instantiate_once(node, **options):
    """Only for Clipline's own settings without paths, which are the same in any working folder."""
    if not all(name.startswith(PLAIN_SETTINGS) for name in targets(node)):
        return instantiate(node, **options)
    if repr(node) in REMEMBERED:
        return pickle.loads(REMEMBERED[repr(node)])
    made = instantiate(node, **options)
    if b"pathlib" not in (pickled := pickle.dumps(made)):
        REMEMBERED[repr(node)] = pickled
    return made


def mode_of(self, config_name, overrides):
    """Hydra composes the whole config once more, only to read this key."""
    return get_mode(self, config_name, overrides) if any("hydra.mode" in each for each in overrides) else None


def install():
    Hydra.get_mode = mode_of
    job.instantiate = instantiate_once
    ConfigRepository.load_config = read_file_once
    config_loader_impl.create_defaults_list = choose_files_once
    ConfigLoaderImpl._compose_config_from_defaults_list = merge_files_once
