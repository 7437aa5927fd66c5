"""Every choice and key. Descriptions come from the classes, and defaults from the composed YAML files."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import yaml
from omegaconf import OmegaConf

from docs.generate.source import member, paragraphs, sentence
from pipeline.app.config import compose
from pipeline.app.job import Job
from pipeline.app.keys import settings_class
from pipeline.app.project import CONF
from pipeline.settings import Settings

INTRODUCTION = """\
`group=choice` picks a choice, and `group.key=value` sets one of its keys, as [Overrides](../config.md) explains. Each
key is shown with its default, and with the choices that have it, unless all do.
[Architecture](../architecture.md#words) defines *item*, *start*, *pass* and the other words."""
GROUPS = [name for name in Job.model_fields if (CONF / name).is_dir()]
WORKED_OUT = {
    "published": "what the model's makers publish",
    "suited_rate": "what suits the model and the task",
    "safe_to_flip": "`true` where that is safe",
}
LISTS = ("fields", "callbacks")


class Key(NamedTuple):
    name: str
    meaning: str


def blocks() -> Iterator[str]:
    yield "# Config"
    yield INTRODUCTION
    yield "## Root keys"
    root = OmegaConf.to_container(compose())
    for key, default in _keys(Job, {name: root[name] for name in root if name not in GROUPS}, ""):
        yield f"**`{key.name}`**: {default}  \n{key.meaning}"
    defaults = yaml.safe_load((CONF / "train.yaml").read_text("utf-8"))["defaults"]
    chosen = {group: choice for each in defaults if isinstance(each, dict) for group, choice in each.items()}
    for group in GROUPS:
        yield f"## {group}"
        yield " ".join([*member(Job, group)[1], f"The default is `{chosen[group]}`."])
        yield from _group(group)
    yield "## experiment"
    yield "An experiment sets several groups at once."
    yield "\n".join(f"- `{path.stem}`: {_heading(path)}" for path in sorted(CONF.glob("experiment/*.yaml")))
    for path in sorted(CONF.glob("hydra/*/*.yaml")):
        yield f"## hydra/{path.parent.name}={path.stem}"
        yield _heading(path)
        for name, default, comment in re.findall(r"^(\w+): (\S+) # (.*)", path.read_text("utf-8"), re.MULTILINE):
            yield f"**`hydra.{path.parent.name}.{name}`**: `{default}`  \n{sentence(comment)}"


def _group(group: str) -> Iterator[str]:
    paths = sorted(CONF.glob(f"{group}/*.yaml"))
    choices = []
    defaults: dict[Key, dict[str, str]] = defaultdict(dict)  # by choice
    for path in paths:
        choice = path.stem
        node = OmegaConf.to_container(compose(f"{group}={choice}"))[group]
        prefix = f"{group}."
        if group in LISTS:
            node = node.get(choice) or next(iter(node.values()))
            prefix += f"{choice}."
        kind = settings_class(node)
        choices.append(f"- `{choice}`: {_heading(path) or paragraphs(kind.__doc__)[0]}")
        for key, default in _keys(kind, node, prefix):
            defaults[key][choice] = default
    yield "\n".join(choices)
    for key, by_choice in sorted(defaults.items(), key=lambda each: len(each[1]) < len(paths)):
        owners = "" if group in LISTS or len(by_choice) == len(paths) else f" ({', '.join(by_choice)})"
        yield f"**`{key.name}`**{owners}: {_defaults(by_choice)}  \n{key.meaning}"


def _keys(kind: type[Settings], node: dict[str, Any], prefix: str) -> Iterator[tuple[Key, str]]:
    """The keys that the YAML files have. A class's other attributes are set by Clipline, or from Python."""
    for name, field in kind.model_fields.items():
        if name not in node:
            continue
        meaning = " ".join(member(kind, name)[1])
        if not meaning:
            raise SystemExit(f"{kind.__name__}.{name} needs a comment that says what the key is.")
        literals = [each for each in (field.annotation, *get_args(field.annotation)) if get_origin(each) is Literal]
        values = [f"`{value}`" for each in literals for value in get_args(each)]
        if len(values) > 1 and not all(value in meaning for value in values):
            meaning += f" The values are {', '.join(values)}."
        is_nested = isinstance(node[name], dict) and isinstance(field.default, Settings)
        yield Key(prefix + name, meaning), "see its keys" if is_nested else _shown(node[name])
        if is_nested:
            yield from _keys(settings_class(node[name]) or type(field.default), node[name], f"{prefix}{name}.")


def _shown(value: Any) -> str:
    if value == "???":
        return "required"
    if isinstance(value, str) and "${" in value:
        selected = re.fullmatch(r"\$\{oc\.select:([\w.]+),(.*)\}", value)
        if selected:
            return f"`{selected[1]}`, or else {_shown(selected[2])}"
        return WORKED_OUT[re.match(r"\$\{(\w+)", value)[1]]
    return "`" + json.dumps(value).replace('"', "").replace("\\\\", "\\") + "`"


def _defaults(by_choice: dict[str, str]) -> str:
    """The commonest, and then the others with their choices."""
    choices = defaultdict(list)
    for choice, default in by_choice.items():
        choices[default].append(choice)
    usual, *others = sorted(choices, key=lambda default: -len(choices[default]))
    return "; ".join([usual, *(f"{default} for {', '.join(choices[default])}" for default in others)])


def _heading(path: Path) -> str:
    """The comment at the top of a YAML file."""
    top = re.match(r"(#.*\n)*", path.read_text("utf-8"))[0]
    return sentence(" ".join(line[1:] for line in top.splitlines() if "@package" not in line))
