"""Composes the YAML groups and the overrides into a config, and words Hydra's errors for users."""

import difflib
import logging
import os
import re
from collections.abc import Iterator, Sequence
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
from pipeline.app.keys import make_paths_absolute, settings_class, text_keys
from pipeline.errors import UserError
from pipeline.runs.folder import Run
from pipeline.settings import escaped
from pipeline.storage.locations import refuse_secrets

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"  # in a wheel, or in a checkout
ROOT_TEXT_KEYS = ("resume", "hydra.run.dir", "hydra.sweep.dir")
PLAIN_WORD = re.compile(r"(?!(true|false|inf|nan)$)[a-z/][a-z0-9_./-]*", re.IGNORECASE)  # Hydra takes it as it is


def compose(*overrides: str) -> DictConfig:
    """The config that `python train.py` would use with these overrides."""
    if not all(isinstance(each, str) for each in overrides):
        raise UserError('Give each override as a text of its own: compose("data=folder", "data.root=clips").')
    callers = GlobalHydra.instance().hydra  # Hydra allows one at a time, and the caller may be a Hydra app too
    GlobalHydra.instance().clear()
    try:
        with explained(overrides), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            config = hydra.compose("train", [literal(override) for override in overrides])
            drop_inherited(config, overrides)
            return config
    finally:
        GlobalHydra.instance().hydra = callers


def drop_inherited(config: DictConfig, overrides: Sequence[str]) -> None:
    """An experiment sets the keys of its own choices. Another choice, made on the command line, may lack some."""
    typed = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    if "experiment" not in typed:
        return
    for group in typed:
        if (CONF / group).is_dir() and (kind := settings_class(config.get(group))):
            for key in list(config[group]):
                if key not in (*kind.model_fields, "_target_") and f"{group}.{key}" not in typed:
                    log.warning(f"{group}={typed[group]} has no {key}, so the experiment's {group}.{key} is left out.")
                    with open_dict(config):
                        del config[group][key]


def literal(override: str, *, sweep: bool = False) -> str:
    """Quotes a path or a name for Hydra, which would refuse `clips (old)` and read `2024_01` as 202401."""
    key, _, value = override.partition("=")
    if key.lstrip("+").startswith("data."):
        refuse_secrets(value)  # before Hydra writes a sweep's overrides down, or quotes one in an error
    if "${" in value and os.path.exists(os.path.expanduser(value)):
        return f"{key}={quoted(os.path.expanduser(value))}"
    if value in ("", "null") or value[0] in "'\"" or "${" in value or not _is_text(key.lstrip("+"), value):
        return override
    values = value.split(",") if sweep and not os.path.exists(os.path.expanduser(value)) else [value]
    values = [os.path.expanduser(each) for each in values]
    return f"{key}=" + ",".join(each if each == "null" else quoted(each) for each in values)


def quoted(text: str) -> str:
    """As the value of an override that means exactly this text."""
    return QuotedString(escaped(text), Quote.single).with_quotes()


def _is_text(key: str, value: str) -> bool:
    if key in ROOT_TEXT_KEYS:
        return True
    if "." not in key or PLAIN_WORD.fullmatch(value):  # which saves importing the group's classes
        return False
    takes_lists = text_keys(CONF, key.partition(".")[0]).get(key)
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
    """Replaces a whole group. A choice may bring a field, as clip=whole brings the lengths, and that goes with it."""
    chosen: Any = OmegaConf.to_container(compose(f"{group}={choice}"))
    choices = [yaml.safe_load(path.read_text("utf-8")) or {} for path in CONF.glob(f"{group}/*.yaml")]
    brought = {name for each in choices for name in (each if group == "fields" else each.get("fields", ()))}
    others = {name: field for name, field in config.get("fields", {}).items() if name not in brought}
    with open_dict(config):
        config[group] = chosen.get(group, {})
        config.fields = others | chosen.get("fields", {})


def _is_later_key(config: DictConfig, key: str) -> bool:
    """Whether the group's class has a key that the config lacks, as one from an earlier release may."""
    group, _, name = key.partition(".")
    kind = settings_class(config.get(group))
    return kind is not None and name in kind.model_fields


def resolved(config: DictConfig) -> dict[str, Any]:
    """Plain values with absolute paths, which mean the same wherever they are read."""
    with explained([]):
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    make_paths_absolute(values)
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
        options = f" Choose from: {', '.join(error.options)}." if error.options else ""
        raise UserError(f"There is no {str(error.missing_cfg_file).replace('/', '=')}.{options}") from None
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} is not set. Add {error.full_key}=... to the command.") from None
    except InterpolationKeyError as error:
        raise UserError(
            f"{error.full_key}: {str(error).splitlines()[0]}. ${{...}} refers to another key. If it is part of a name, "
            "put a backslash before the $."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if found := re.match(r"Could not override '([^']+)'", str(error)):
            groups = [each for each in overrides if (CONF / each.replace("=", "/", 1)).with_suffix(".yaml").is_file()]
            raise UserError(_unknown_key(found[1], compose(*groups))) from None
        if "Ambiguous value" in str(error):
            raise UserError(f"{str(error).splitlines()[0]}. To sweep, add -m. For a list, write key=[a,b].") from None
        raise UserError(" ".join(str(error).partition("\n    full_key")[0].split())[:400]) from None


def _unknown_key(key: str, config: DictConfig) -> str:
    values: Any = OmegaConf.to_container(config)
    nested = [f"{group}.{name}" for group, node in values.items() if isinstance(node, dict) for name in node]
    known = [*values, "experiment", *nested]
    same_name = [each for each in known if each.endswith("." + key.rpartition(".")[2])]
    close = same_name or difflib.get_close_matches(key, known, 1, 0.75)
    group = key.partition(".")[0] + "."
    siblings = [each.removeprefix(group) for each in known if each.startswith(group) and "._" not in each]
    hint = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(siblings or values)}."
    if choices := _choices_with(key):
        hint += f" It is a key of {group[:-1]}={', '.join(choices)}."
    return f"There is no key {key} with these choices. {hint}"


def as_yaml(values: dict[str, Any]) -> str:
    """What a run stores, and `saved_config` reads."""
    return OmegaConf.to_yaml(escaped(values))


def _choices_with(key: str) -> list[str]:
    group, _, name = key.partition(".")
    kinds = {
        path.stem: settings_class(yaml.safe_load(path.read_text("utf-8"))) for path in CONF.glob(f"{group}/*.yaml")
    }
    return sorted(choice for choice, kind in kinds.items() if kind and name in kind.model_fields)


def saved_config(folder: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    run = Run(folder)
    run.read_record()
    with explained([]):
        config = OmegaConf.load(run.config)
    assert isinstance(config, DictConfig)
    return resolved(overridden(config, overrides))
