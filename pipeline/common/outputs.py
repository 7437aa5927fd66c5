"""Writes files whose names the user chooses. An existing file is kept as `NAME.1.bak`, unless we wrote it."""

import filecmp
import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import xxhash

from pipeline.common.access import ANYONE, OWNER, private_folder
from pipeline.common.files import atomic, home
from pipeline.errors import UserError

log = logging.getLogger(__name__)


def keep_backup(path: Path) -> None:
    """Backs up a file that is about to be replaced or truncated, unless an identical backup exists."""
    for number in count(1):
        backup = path.with_name(f"{path.name}.{number}.bak")
        if not backup.exists():
            break
        if filecmp.cmp(path, backup, shallow=False):
            return
    with atomic(backup, shared=True, mode=path.stat().st_mode & ANYONE | OWNER) as partial:
        shutil.copyfile(path, partial)
    log.info(f"The earlier {path} is kept as {backup.name}.")


@contextmanager
def named_output(path: Path, mode: int = ANYONE) -> Iterator[Path]:
    """Works like `atomic`, but backs up a user's file at `path`. It is used for pictures, pages and models."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Choose another name.")
    with atomic(path, mode=mode) as partial:
        yield partial
        back_up_unless_ours(path, partial)


def back_up_unless_ours(path: Path, new: Path) -> None:
    """Backs up the file at `path`, unless it is unchanged since we wrote it, and records the digest of `new`."""
    notes = home() / "written"
    note = notes / xxhash.xxh3_128_hexdigest(bytes(path.resolve()))
    written = None
    with suppress(OSError):
        written = note.read_text()
    digest = _digest(new)
    if path.is_file() and _digest(path) not in (written, digest):
        keep_backup(path)
    with suppress(OSError):  # without the digest, the next command only makes a needless backup
        note.touch(private_folder(notes))
        note.write_text(digest)


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]
