"""Composes the YAML groups and the overrides into a config, and turns Hydra's errors into messages for users."""

import difflib
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import InterpolationKeyError, MissingMandatoryValue, OmegaConfBaseException

from pipeline.app import resolvers  # noqa: F401  # YAML files use them
from pipeline.app.keys import (
    import_target,
    inherited_default,
    make_paths_absolute,
    note_secrets,
    settings_class,
    targets,
    text_keys,
)
from pipeline.app.project import CONF, ProjectFirst, choice_files, chosen_by, own_conf, read_choices
from pipeline.common.secrets import hidden
from pipeline.errors import UserError
from pipeline.runs.code import changed_code, how_to_provide
from pipeline.runs.folder import Run
from pipeline.runs.identity import typed_keys
from pipeline.runs.migrations import add_earlier_defaults, present_target, with_present_targets
from pipeline.runs.variables import require_same_variables
from pipeline.settings import escaped
from pipeline.storage.locations import refuse_secrets

log = logging.getLogger(__name__)

NEEDS_HEADER = 'must have "# @package _global_" as its very first line, above any other comment.'
ROOT_TEXT_KEYS = ("resume", "continue_from", "hydra.run.dir", "hydra.sweep.dir")
PLAIN_WORD = re.compile(r"(?!(true|false|inf|nan)$)[a-z/][a-z0-9_./-]*", re.IGNORECASE)  # Hydra takes it as it is


def compose(*overrides: str) -> DictConfig:
    """Returns the config that `python train.py` would use with these overrides."""
    if not all(isinstance(override, str) for override in overrides):
        raise UserError('Give each override as a text of its own: compose("data=folder", "data.root=clips").')
    config = _compose(overrides)
    drop_inherited(config, overrides)
    take_from_project(config, overrides)
    return config


def _compose(overrides: Sequence[str]) -> DictConfig:
    callers = GlobalHydra.instance().hydra  # Hydra allows one at a time, and the caller may be a Hydra app too
    GlobalHydra.instance().clear()
    ProjectFirst.register()
    try:
        with explained(overrides), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return hydra.compose("train", [literal(override) for override in overrides])
    finally:
        GlobalHydra.instance().hydra = callers


def _compose_choice(group: str, choice: object, *others: str) -> DictConfig:
    """Composes a config with this choice, and without anything that a project's default experiment would add."""
    return _compose(["~experiment", f"{group}={choice}", *others])


def drop_inherited(config: DictConfig, overrides: Sequence[str]) -> None:
    """Removes the keys that an experiment set for its own choice, if the command line chose one that lacks them."""
    typed = typed_keys(overrides)
    for group, choice in typed.items():
        kind = settings_class(config.get(group)) if choice_files(group) else None
        if not kind:
            continue
        known = {*kind.model_fields, "_target_", *(key.split(".")[1] for key in typed if key.startswith(f"{group}."))}
        for key in [key for key in config[group] if key not in known]:
            if choice in choice_files(group):
                is_inherited = key not in _compose_choice(group, choice)[group]
            else:  # it is from --config-dir, which only Hydra's own command line searches
                is_inherited = "experiment" in typed
            if is_inherited:
                log.warning(f"{group}={choice} has no {key}, so the experiment's {group}.{key} is left out.")
                with open_dict(config):
                    del config[group][key]


def take_from_project(config: DictConfig, overrides: Sequence[str]) -> list[str]:
    """Uses the project's data and model where the experiment chooses none. Returns the groups that it replaced."""
    typed = typed_keys(overrides)
    experiment = typed.get("experiment", "default")
    project_conf = own_conf()
    if experiment == "default" or not project_conf or not (project_conf / "experiment/default.yaml").is_file():
        return []
    chosen = {*chosen_by(experiment), *typed}
    if {"data.root", "data.annotations"} & typed.keys():
        chosen.add("data")
    if (project_conf / f"experiment/{experiment}.yaml").is_file():
        chosen.add("model")  # an experiment of the project's own describes its model completely
    choices = chosen_by("default")
    groups: list[str] = [group for group in ("data", "model") if group in choices and group not in chosen]
    if not groups:
        return []
    project = _plain(_compose([]))
    if "extra_inputs" in project["model"]:
        project["model"]["extra_inputs"] = []  # the experiment has fields of its own
    # A choice may set keys of other groups too, as data=images sets clip.frames.
    taken = _plain(_compose(["~experiment", *(f"{group}={choices[group]}" for group in groups if choices[group])]))
    taken |= {group: project[group] for group in groups}
    plain = _plain(_compose(["~experiment"]))
    with open_dict(config):
        for key, value in _with_changes(taken, plain, _plain(config), typed).items():
            config[key] = value
    return groups


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config)


def _with_changes(base: Any, plain: Any, given: Any, typed: Collection[str], name: str = "") -> Any:
    """Returns `base`, updated with the values in which `given` differs from `plain`, and with the `typed` keys."""
    if name in typed:
        return given
    if not all(isinstance(node, dict) for node in (base, plain, given)):
        return base if given == plain else given
    if given.get("_target_") != plain.get("_target_"):
        return given
    merged = dict(base)
    for key, value in given.items():
        dotted = f"{name}.{key}".lstrip(".")
        if key in base and key in plain:
            merged[key] = _with_changes(base[key], plain[key], value, typed, dotted)
        elif key not in plain or value != plain[key] or dotted in typed:
            merged[key] = value
    return merged


def literal(override: str, *, sweep: bool = False) -> str:
    """Quotes a path or a name for Hydra, which would refuse `clips (old)` and read `2024_01` as 202401."""
    if re.match(r"\+\w+\.[\w.]+=", override):  # Hydra would refuse to add a key that a later YAML file has
        override = f"+{override}"
    key, _, value = override.partition("=")
    if key.lstrip("+").startswith("data."):
        refuse_secrets(value)  # before Hydra writes a sweep's overrides down, or quotes one in an error
    if "${" in value and os.path.exists(os.path.expanduser(value)):
        return f"{key}={quoted(os.path.expanduser(value))}"
    if value in ("", "null") or value[0] in "'\"" or "${" in value or not _is_text(key.lstrip("+"), value):
        return override
    values = [value]
    if sweep and not os.path.exists(os.path.expanduser(value)):
        choice = re.fullmatch(r"choice\((.*)\)", value)
        if re.match(r"(glob|range|sort|shuffle|tag)\(.*\)$", value) or (choice and re.search("['\"]", value)):
            return override
        values = [text.strip() for text in choice[1].split(",")] if choice else value.split(",")
    values = [os.path.expanduser(text) for text in values]
    return f"{key}=" + ",".join(text if text == "null" else quoted(text) for text in values)


def quoted(text: str) -> str:
    """Quotes a text so that Hydra reads it literally, as the value of an override."""
    return QuotedString(escaped(text), Quote.single).with_quotes()


def _is_text(key: str, value: str) -> bool:
    if key in ROOT_TEXT_KEYS:
        return True
    if "." not in key or PLAIN_WORD.fullmatch(value):  # which saves importing the group's classes
        return False
    takes_lists = text_keys(key.partition(".")[0]).get(key)
    return takes_lists is not None and not (takes_lists and value.startswith("["))


def overridden(config: DictConfig, overrides: Sequence[str]) -> DictConfig:
    """Applies overrides to a config that is composed already, such as a run's."""
    OmegaConf.set_struct(config, True)
    with explained(overrides):
        parsed = OverridesParser.create().parse_overrides([literal(override) for override in overrides])
        for override in sorted(parsed, key=lambda override: "." in override.key_or_group):  # whole groups first
            key = override.key_or_group
            if override.is_sweep_override() or override.is_delete():
                raise UserError(f"{override.input_line}: only key=value is possible here.")
            if isinstance(config.get(key), DictConfig):
                _choose(config, key, override.value())
            else:
                adding = override.is_add() or override.is_force_add() or _is_later_key(config, key)
                try:
                    OmegaConf.update(config, key, override.value(), merge=False, force_add=adding)
                except OmegaConfBaseException:
                    raise UserError(_unknown_key(key, config)) from None
    return config


def _choose(config: DictConfig, group: str, choice: object) -> None:
    """Replaces a whole group, and the fields that come with its choice. For example, clip=whole adds the lengths."""
    task = present_target(str(OmegaConf.select(config, "task._target_")))
    tasks = [name for name, node in read_choices("task").items() if node.get("_target_") == task]
    for_task = [
        f"task={name}" for name in tasks if (CONF / f"shared/{choice}/{name}.yaml").is_file()
    ]  # as data=mix has
    chosen: Any = OmegaConf.to_container(_compose_choice(group, choice, *for_task))
    choices = read_choices(group).values()
    brought = {name for node in choices for name in (node if group == "fields" else node.get("fields", ()))}
    others = {name: field for name, field in config.get("fields", {}).items() if name not in brought}
    with open_dict(config):
        config[group] = chosen.get(group, {})
        config.fields = others | chosen.get("fields", {})


def _is_later_key(config: DictConfig, key: str) -> bool:
    """Returns whether the group's class has a key that the config lacks, as a config from an earlier release may."""
    group, _, name = key.partition(".")
    kind = settings_class(config.get(group))
    return kind is not None and name in kind.model_fields


def resolved(config: DictConfig) -> dict[str, Any]:
    """Resolves the config to plain values with absolute paths, which mean the same in any working folder."""
    with explained([]):
        values = with_present_targets(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    if "experiment" in values:
        raise UserError(f"The experiment's file {NEEDS_HEADER}")
    make_paths_absolute(values)
    note_secrets(values, config)
    return values


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        fix = "Quote an unusual value twice: \"key='a (b)'\"."
        if "=" not in str(error.override) or "[" in str(error.override):
            fix = "Write a folder as data.root=FOLDER, and put quotes around any argument that has a space in it."
        raise UserError(f"{error.override}: expected key=value. {fix}") from None
    except MissingConfigException as error:
        raise UserError(_unknown_choice(str(error.missing_cfg_file), error.options)) from None
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} is not set. Add {error.full_key}=... to the command.") from None
    except InterpolationKeyError as error:
        raise UserError(
            f"{error.full_key}: {str(error).splitlines()[0]}. ${{...}} refers to another key. If it is part of a name, "
            "put a backslash before the $."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if match := re.match(r"Could not override '([^']+)'", str(error)):
            groups = [override for override in overrides if _is_choice(override)]
            raise UserError(_unknown_key(match[1], compose(*groups))) from None
        if match := re.match(r"Multiple values for (\S+)\.", str(error)):
            raise UserError(f"{match[1]} has a choice already. Write {match[1]}=NAME, without a +.") from None
        if match := re.match(r"In '(experiment/[^']+)': Could not override '\w+@experiment", str(error)):
            raise UserError(f"{match[1]}.yaml {NEEDS_HEADER}") from None
        if match := re.search(r"Environment variable '(\w+)' not found", str(error)):
            key = getattr(error, "full_key", "The config")
            raise UserError(f"{key} needs the environment variable {match[1]}. Set it, or the key itself.") from None
        if "Ambiguous value" in str(error):
            raise UserError(f"{str(error).splitlines()[0]}. To sweep, add -m. For a list, write key=[a,b].") from None
        raise UserError(" ".join(str(error).partition("\n    full_key")[0].split())[:400]) from None


def _unknown_choice(file: str, options: Sequence[str] | None) -> str:
    options = options or sorted(choice_files(file.rpartition("/")[0]))  # Hydra names none for a list, such as fields
    hint = f" Choose from: {', '.join(options)}." if options else ""
    if Path(f"conf/{file}.yaml").is_file():
        hint = " To have the conf/ of this folder searched, add the line [tool.clipline] to a pyproject.toml beside it."
    return f"There is no {file.replace('/', '=')}.{hint}"


def _is_choice(override: str) -> bool:
    group, _, value = override.partition("=")
    choices = choice_files(group)
    return all(name.strip() in choices for name in value.strip("[]").split(","))


def _unknown_key(key: str, config: DictConfig) -> str:
    values: Any = OmegaConf.to_container(config)
    parent, _, name = key.rpartition(".")
    kind = settings_class(OmegaConf.select(config, parent, default=None)) if parent else None
    if kind and name in kind.model_fields:
        return f"{kind.__name__} has the key {name}, but its YAML file lacks it. Add it there, or write +{key}=..."
    known = ["experiment", *_dotted_keys(values)]
    same_name = [known_key for known_key in known if known_key.endswith(f".{name}")]
    close = same_name or difflib.get_close_matches(key, known, 1, 0.75)
    group = key.partition(".")[0]
    node = values.get(group)
    siblings = [name for name in node if name != "_target_"] if isinstance(node, dict) else []
    hint = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(siblings or values)}."
    if choices := _choices_with(key):
        hint += f" It is a key of {group}={', '.join(choices)}."
    return f"There is no key {key} with these choices. {hint}"


def _dotted_keys(values: dict[str, Any]) -> list[str]:
    """Returns every dotted key of a nested config, with the shallowest first."""
    keys = list(values)
    for name, node in values.items():
        if isinstance(node, dict):
            keys += [f"{name}.{key}" for key in _dotted_keys(node)]
    return sorted(keys, key=lambda key: str(key).count("."))


def as_stored(values: dict[str, Any]) -> dict[str, Any]:
    """Returns the values as a run stores them: with secrets hidden, and with any other `${` escaped."""
    return hidden(values, escaped)


def as_yaml(values: dict[str, Any]) -> str:
    """Returns the YAML text that a run stores, and that `saved_config` reads."""
    return OmegaConf.to_yaml(as_stored(values))


def _choices_with(key: str) -> list[str]:
    group, _, name = key.partition(".")
    kinds = {choice: settings_class(node) for choice, node in read_choices(group).items()}
    return sorted(choice for choice, kind in kinds.items() if kind and name in kind.model_fields)


def saved_config(folder: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    run = Run(folder)
    run.read_record()
    stored = run.read_config()
    stored["callbacks"] = {}  # only training needs callbacks, and they may need a secret
    if run.copies.exists() and stored["data"].get("copies"):
        stored["data"]["copies"] = escaped(str(run.copies.absolute()))
    if run.began_earlier():
        add_earlier_defaults(stored, inherited_default)
    values = resolved(overridden(OmegaConf.create(stored), overrides))
    require_same_variables(run, as_stored(values))
    _require_code(run, values)
    return values


def _require_code(run: Run, values: dict[str, Any]) -> None:
    for name in targets(values):
        try:
            import_target(name)
        except ModuleNotFoundError as error:
            missing = str(error.name)
            if missing.partition(".")[0] != "pipeline" and name.startswith(f"{missing}."):
                raise UserError(
                    f"{run} needs the module {missing}, for {name}, and it cannot be imported here. "
                    + how_to_provide(run, missing)
                ) from None
        except (ImportError, AttributeError, ValueError):  # building the job says what is wrong
            continue
    if changed := changed_code(run):
        log.warning(f"Since the run, {changed}.")
