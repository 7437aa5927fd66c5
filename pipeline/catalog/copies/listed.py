"""Reads and writes the file that `data.copies` names. It goes by fingerprints, so files may move or be renamed."""

import re
from collections.abc import Iterable
from pathlib import Path

import xxhash
import yaml
from pydantic import TypeAdapter, ValidationError

from pipeline.common.files import write_bytes
from pipeline.errors import UserError

Group = dict[str, str]  # the path of each file, by its fingerprint
HEADER = """\
# Each group of files shows the same footage, so no split may separate them. Delete any that you disagree with.
# A file is known by the fingerprint before its path.
"""
FINGERPRINT = re.compile(r"[0-9a-f]{16}(?:-[0-9a-f]{16})?")


def read_groups(path: Path | None) -> list[Group]:
    if path is None:
        return []
    try:
        groups = TypeAdapter(list[Group]).validate_python(yaml.load(path.read_bytes(), yaml.BaseLoader) or [])
        if all(FINGERPRINT.fullmatch(fingerprint) for group in groups for fingerprint in group):
            return groups
    except (yaml.YAMLError, ValidationError):
        pass
    raise UserError(f"data.copies: {path} is not a list of copies, such as `clipline check` writes. Run that again.")


def write_groups(folder: Path, linked: Iterable[Group]) -> Path:
    """Joins the groups that share a file, and writes them. Returns the path, whose name follows from the contents.

    So a later search never replaces a list that a run has used, or that someone has corrected.
    """
    group_of: dict[str, Group] = {}
    for group in linked:
        joined = {key: path for member in group for key, path in group_of.get(member, {}).items()} | group
        group_of |= dict.fromkeys(joined, joined)
    groups = sorted({id(group): group for group in group_of.values()}.values(), key=lambda group: min(group.values()))
    content = (HEADER + yaml.safe_dump(groups, allow_unicode=True, width=10_000)).encode()
    path = folder / f"copies-{xxhash.xxh3_64_hexdigest(content)[:8]}.yaml"
    if not path.exists():
        write_bytes(path, content)
    return path


class NearCopies:
    """Says which group a file is in."""

    def __init__(self, groups: Iterable[Group] = ()) -> None:
        self.numbers = {fingerprint: number for number, group in enumerate(groups) for fingerprint in group}

    def group(self, fingerprint: str, origin: str) -> int | None:
        """A prepared copy and a file of features have their video's fingerprint in their `origin`."""
        known = [fingerprint, *FINGERPRINT.findall(origin)] if self.numbers else []
        return next((self.numbers[key] for key in known if key in self.numbers), None)
