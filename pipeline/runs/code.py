"""The code that a run was made with: Clipline, its libraries, and any of the user's own that the config names."""

import importlib.metadata
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from pipeline.common.files import CHECKOUT, printable
from pipeline.runs.folder import Run

LIBRARIES = ("clipline", "torch", "torchvision", "av", "numpy", "hydra-core", "netCDF4", "timm", "transformers")


def describe_code(modules: Iterable[str]) -> dict[str, Any]:
    """Returns the versions, commits and digests that each start of a run records.

    `modules` are the modules that its config names.
    """
    packages = sorted({name.partition(".")[0] for name in modules} - {"pipeline", *LIBRARIES})
    versions = {"python": platform.python_version()}
    for name in (*LIBRARIES, *packages):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    own_code = {package: _describe_package(package) for package in packages}
    return {"versions": versions, "git_commit": CHECKOUT and _git_commit(CHECKOUT), "own_code": own_code}


def _describe_package(package: str) -> dict[str, Any]:
    """Returns a package's folder, its commit and a digest of each module.

    The digests are needed because a project's changes are often not committed, and it may not use git at all.
    """
    files = _loaded_files(package)
    if not files:  # it was typed into a notebook
        return {"folder": None, "git_commit": None, "modules": {}}
    name, file = next(iter(files.items()))
    folder = file.parents[name.count(".") + (file.stem == "__init__")]
    if folder.name in ("site-packages", "dist-packages"):
        return {"folder": None, "git_commit": None, "modules": _digests(package)}
    return {"folder": printable(str(folder)), "git_commit": _git_commit(folder), "modules": _digests(package)}


def _loaded_files(package: str) -> dict[str, Path]:
    names = sorted(name for name in sys.modules.copy() if name.partition(".")[0] == package)
    files = {name: vars(sys.modules[name]).get("__file__") for name in names if sys.modules[name]}
    return {name: Path(file).absolute() for name, file in files.items() if file and Path(file).is_file()}


def _digests(package: str) -> dict[str, str]:
    return {name: xxhash.xxh3_64_hexdigest(file.read_bytes()) for name, file in _loaded_files(package).items()}


def _git_commit(folder: Path) -> str | None:
    """Returns the folder's commit, or None if git tracks nothing in it: it may just be inside another repository."""

    def git(*arguments: str) -> bytes:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True).stdout.strip()

    if not shutil.which("git") or not git("ls-files"):
        return None
    return git("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*").decode() or None


def recorded_code(run: Run) -> dict[str, dict[str, Any]]:
    return run.read_record()["starts"][-1].get("own_code", {})


def changed_code(run: Run, *, ever: bool = False) -> str | None:
    """Names the user's loaded modules that have changed since the run's last start, or with `ever` since any start."""
    starts = run.read_record()["starts"]
    changed: set[str] = set()
    for start in starts if ever else starts[-1:]:
        for package, recorded in start.get("own_code", {}).items():
            now = _digests(package)
            changed |= {name for name, digest in recorded["modules"].items() if now.get(name, digest) != digest}
    return f"the code of {', '.join(sorted(changed))} has changed" if changed else None


def how_to_provide(run: Run, module: str) -> str:
    """Returns advice on how to make one of the run's modules importable.

    The recorded folder is only shown, and never imported from, because a run may come from anyone.
    """
    recorded = recorded_code(run).get(module.partition(".")[0], {})
    commit = f", at commit {recorded['git_commit']}" if recorded.get("git_commit") else ""
    place = f"When the run was made, it lay in {recorded['folder']}{commit}. " if recorded.get("folder") else ""
    folder = shlex.quote(recorded.get("folder") or "FOLDER")
    return (
        f"{place}Run the command in that project's folder, or put CLIPLINE_PROJECT={folder} before it, "
        "or install the project with pip."
    )
