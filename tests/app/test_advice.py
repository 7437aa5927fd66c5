"""Advice works: whatever a message or `check` suggests can be pasted.

A message in the file of a choice, such as `clips/around.py`, must hold for every choice that is built on that file.
Any other must hold for some choice. A key after a choice, as in "cache=ahead cache.clips=4", must hold for that one.
"""

import ast
import re
import shlex
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.app.keys import settings_class
from pipeline.app.project import CONF, choice_files
from pipeline.errors import UserError
from pipeline.training.world import World
from tests.helpers import REPOSITORY, clipline

GROUPS = sorted({path.name for path in CONF.iterdir() if path.is_dir()} - {"shared", "hydra"})
LISTS = ("fields", "callbacks")
BLANK = "§"  # stands for each {value} of an f-string
MENTION = re.compile(rf"(?<![\w./{BLANK}-])(\+*[a-z_]+(?:\.[\w{BLANK}]+)*)(?:=(\[[^\]]*\]|[^\s`'),;]*)|(?![\w(]))")
PLACEHOLDER = re.compile(rf"{BLANK}|\b[A-Z]{{3,}}\b|\.\.\.|^$")  # as in data.root=FOLDER
# These look like advice, and are Python's names, an example of a mistake, or another program's options.
NOT_ADVICE = {"key", "clip.random", "sampler.set_epoch", "clip.frames=0", "experiment=mine", "use_threads", "bytes"}
NOT_ADVICE |= {"workers", "callbacks.pruning"}
SHARED_FILES = {"pipeline.catalog.sources.pictures"}  # whose choices have different keys
FILTERS = ("pipeline/video/encode.py", "pipeline/video/planes.py")  # whose options go to FFmpeg
FILTERS += ("pipeline/runs/migrations.py",)  # whose dotted names are those of classes
EXPECTS = {"frames": 2, "size": 16, "center_fraction": 1, "mean": [0.5] * 3, "std": [0.5] * 3}
PUBLISHED = {"architecture": "x", "source": "x", "max_tokens": 99, "expects": EXPECTS}  # in place of the hub's answer


def strings(node):
    if isinstance(node, ast.JoinedStr):
        yield node.lineno, "".join(part.value if isinstance(part, ast.Constant) else BLANK for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield from strings(child)


def mentions(text):
    """Each key with its value, which is None for a dotted key that stands alone."""
    for match in MENTION.finditer(text):
        key, value = match[1], match[2] and match[2].rstrip(".:")
        if {key, f"{key}={value}".rstrip('"')} & NOT_ADVICE or key.startswith("hydra."):
            continue
        quote = text[: match.start()][-1:]
        if value and quote in ("'", '"'):  # so that it may have spaces
            value = text[match.start(2) :].partition(quote)[0]
        is_key = "." in key and key.partition(".")[0] in GROUPS if value is None else not value.startswith('"')
        if is_key:
            yield key, value


def choice(group, name):
    return f"{group}=[{name}]" if group in LISTS else f"{group}={name}"


@cache
def composed(*overrides):
    return OmegaConf.to_container(pipeline.compose(*overrides))


@cache
def modules_of(group, name):
    """The modules of a choice's class and its bases. A choice of a domain also has that whole domain."""
    node = composed(choice(group, name))[group]
    modules = {kind.__module__ for kind in getattr(settings_class(node), "__mro__", ())}
    return modules | {module.rpartition(".")[0] for module in modules if ".domains." in module}


def configs_for(key, module, named):
    """The choices with which a message on this key can appear, and whether it must hold for `all` or `any` of them."""
    group, *rest = key.lstrip("+").split(".")
    if not rest or group not in GROUPS:
        return [()], all
    if group in LISTS and rest[0] in choice_files(group):
        return [(choice(group, rest[0]),)], all
    if group in LISTS:  # a field that another choice brings
        return [(choice(other, name),) for other in ("data", "clip") for name in choice_files(other)], any
    if named.get(group) in choice_files(group):
        return [(choice(group, named[group]),)], all
    names = sorted(choice_files(group), key=lambda name: name not in ("folder", "dense", "per_video", "tiny"))
    folder = settings_class(composed()[group]).__module__.rpartition(".")[0]
    here = {module if any(module in modules_of(group, name) for name in names) else module.rpartition(".")[0]}
    own = [
        name
        for name in names
        if module.startswith((f"{folder}.", "pipeline.domains.")) and here & modules_of(group, name)
    ]
    return [(choice(group, name),) for name in own or names], all if own and here == {
        module
    } and module not in SHARED_FILES else any


@cache
def fault(key, value, choices):
    """Why this cannot be pasted beside these choices, if it cannot."""
    if key in GROUPS:  # test_config.py makes a job of each choice
        names = [] if PLACEHOLDER.search(value) else value.strip("[]").split(",")
        return next((f"there is no {key}={name}" for name in names if name not in choice_files(key)), None)
    node = composed(*choices)
    for part in [] if key.startswith("+") else key.split("."):
        if BLANK in part or part.isupper():
            break
        if not isinstance(node, dict) or part not in node:
            return f"there is no such key with {' '.join(choices) or 'the defaults'}"
        node = node[part]
    if value is None or "interval(" in value or PLACEHOLDER.search(f"{key}={value}") or not value:
        return None
    required = [f"data.{name}=x" for name, given in composed(*choices)["data"].items() if given == "???"]
    try:
        Job.of(resolved(pipeline.compose(*choices, *required, f"{key}={value}")))
    except UserError as error:
        return str(error)
    return None


def faults_in(path, source):
    module = path.removesuffix(".py").replace("/", ".")
    for line, text in strings(ast.parse(source)):
        found = list(mentions(text))
        for at, (key, value) in enumerate(found):
            configs, holds_for = configs_for(key, module, dict(found[:at]))
            # Every choice must have the key, but its value is tried with only one.
            values = [value, *[value if holds_for is any or key in GROUPS else None] * (len(configs) - 1)]
            if not holds_for(not fault(key, *pair) for pair in zip(values, configs)):
                reason = next(filter(None, (fault(key, *pair) for pair in zip(values, configs))))
                yield f"{path}:{line}: {key}{'' if value is None else f'={value}'}: {reason}"


@pytest.fixture
def no_hub(monkeypatch):
    monkeypatch.setattr("pipeline.app.resolvers._ask", lambda *_: PUBLISHED)


def test_every_key_and_override_in_a_message_can_be_pasted(no_hub):
    files = {str(path.relative_to(REPOSITORY)): path for path in sorted(REPOSITORY.glob("pipeline/**/*.py"))}
    found = [each for name, path in files.items() if name not in FILTERS for each in faults_in(name, path.read_text())]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("pipeline/app/cli.py", "Raise fields.length."),
        ("pipeline/app/cli.py", "Add epoch=3."),
        ("pipeline/app/cli.py", "Add data.pixels=bgr."),
        ("pipeline/app/cli.py", "Use 'fields=[audio,sound]'."),
        ("pipeline/app/cli.py", "Use cache=shared cache.clips={count}."),
        ("pipeline/domains/boxes/tables.py", "Add data.pixels=yuv."),
        ("pipeline/catalog/sources/base.py", "Lower data.short_side."),
    ],
)
def test_wrong_advice_would_be_found(path, message, no_hub):
    assert len(list(faults_in(path, f"f{message!r}"))) == 1


@pytest.fixture
def kinds_of_data(videos, nest):
    """The overrides for each choice of `data` that needs any."""

    def overrides(name):
        if name == "frames":
            for number in range(8):
                Path(f"frames/a/{number // 4}").mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.full((16, 16, 3), number, np.uint8)).save(f"frames/a/{number // 4}/{number}.png")
        if name in ("mix", "mine"):
            halves = [shutil.copytree(each, Path(each.name, each.name)).parent for each in sorted(videos.iterdir())[:2]]
            nest(
                **{
                    each.name: {"_target_": "pipeline.catalog.sources.folder.Videos", "root": str(each)}
                    for each in halves
                }
            )
            return [f"data={name}", *[f"data.roots=[{halves[0]},{halves[1]}]"] * (name == "mix")]
        experiment = {"lerobot": "imitation"}.get(name, name)
        if experiment in choice_files("experiment"):
            return [f"experiment={experiment}"]
        own = {"folder": [f"data.root={videos}"], "frames": ["data.root=frames"], "generated": ["collate=stack"]}
        return [f"data={name}", *own.get(name, [])]

    return overrides


# These differ from `data=folder` only in how they list or generate their videos.
LIKE_FOLDER = {"hmdb51", "kinetics", "ssv2", "ucf101", "list", "synthetic", "tagged", "questions", "recordings"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*sorted(choice_files("data").keys() - LIKE_FOLDER), "mine"])
def test_each_speed_setting_that_check_advises_gives_batches(name, kinds_of_data, monkeypatch, capsys):
    """`mine` is a mix of named sources. The limits are lowered, so that small files get all the advice."""
    monkeypatch.setattr("pipeline.reporting.advice.CLOSE_KEYFRAMES", 0)
    monkeypatch.setattr("pipeline.reporting.advice.SHORT_SIDE", 16)
    options = [*kinds_of_data(name), "model=none", "batch_size=2", "+cache.dir=cache"]
    if "size" in pipeline.compose(*options).collate:
        options.append("collate.size=16")
    clipline("check", *options)
    said = capsys.readouterr().out
    advice = re.findall(r"^- ((?:\S+=\S+ )+)", said, re.MULTILINE)
    assert advice or name in ("generated", "netcdf")
    assert "clipline prepare" not in said or name not in ("boxes", "lerobot")
    for overrides in advice:
        job = Job.of(resolved(pipeline.compose(*options, *shlex.split(overrides))))
        assert len(job.builder(job.source().load(["train"]), "train", World())[0]) == 2
