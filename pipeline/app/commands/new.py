"""Writes a small project of your own, which runs at once.

It is a copy of template/, whose package takes the folder's name.
"""

import importlib.metadata
import importlib.util
import json
import keyword
import logging
import os
import re
import shlex
import unicodedata
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path

from pipeline.app.arguments import user_path
from pipeline.common.files import shipped
from pipeline.common.full_disk import writing
from pipeline.errors import UserError

log = logging.getLogger(__name__)
TEMPLATE = shipped("template")
PLACEHOLDER = "my_project"
TAKEN = ("clipline", "conf", "outputs", "tests", "train")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=user_path, metavar="DIR", help="a folder, in which nothing is overwritten")
    parser.set_defaults(function=new)


def new(folder: Path) -> None:
    files = _files(package_name(folder.resolve().name))
    in_the_way = [name for name in files if os.path.lexists(folder / name)]
    parents = {parent for name in files for parent in name.parents}
    in_the_way += [
        parent for parent in sorted(parents) if os.path.lexists(folder / parent) and not (folder / parent).is_dir()
    ]
    if in_the_way:
        names = ", ".join(str(folder / name) for name in in_the_way[:3])
        raise UserError(f"Nothing was written, because these exist already: {names}. Choose a new folder.")
    with writing(folder):
        _write_all_or_none({folder / name: text for name, text in files.items()})
    commands = f"    cd {shlex.quote(str(folder))}\n    python train.py"
    log.info(f"Wrote a project into {folder}. Try it on generated videos, and then see its README.md:\n{commands}")


def _write_all_or_none(files: dict[Path, str]) -> None:
    with ExitStack() as undo:
        for path, text in files.items():
            for parent in reversed(path.parents):
                if not parent.exists():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            with open(path, "x", encoding="utf-8") as file:
                undo.callback(path.unlink)
                file.write(text)
        undo.pop_all()


def package_name(folder: str) -> str:
    """Turns a folder's name into a package name, such as `bird_songs` for "Bird-Songs".

    The name must not hide an installed package, so `torch` gives `torch_project`.
    """
    letters = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode().lower()
    name = "_".join(re.findall("[a-z0-9]+", letters))[:40].rstrip("_") or PLACEHOLDER
    if name[0].isdigit():
        return f"project_{name}"
    spec = importlib.util.find_spec(name)
    is_installed = spec is not None and spec.origin is not None  # a mere folder of that name has no origin
    return f"{name}_project" if is_installed or keyword.iskeyword(name) or name in TAKEN else name


def _files(package: str) -> dict[Path, str]:
    files = {}
    for path in sorted(TEMPLATE.rglob("*")):
        name = path.relative_to(TEMPLATE)
        is_left_over = any(part == "__pycache__" or part.startswith(".") for part in name.parts[:-1])
        if path.is_file() and not is_left_over and (name.parts[0] != "outputs" or path.name == ".gitkeep"):
            text = path.read_text("utf-8").replace(PLACEHOLDER, package)
            files[Path(str(name).replace(PLACEHOLDER, package))] = text.replace('"clipline"', _requirement())
    return files


def _requirement() -> str:
    """Returns a quoted dependency on this exact Clipline. Given only the name, pip might fetch another package."""
    installed = importlib.metadata.distribution("clipline")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if git := origin.get("vcs_info"):
        return json.dumps(f"clipline @ {git['vcs']}+{origin['url']}@{git['commit_id']}")
    return json.dumps(f"clipline @ {origin['url']}" if origin else f"clipline>={installed.version}")
