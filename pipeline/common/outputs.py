"""Files whose names the user chooses. Whatever is in their way is kept as `NAME.1.bak`, unless we wrote it."""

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
    """Copies a file that is about to be replaced or cut, unless there is such a copy already."""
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
    """As `atomic`, for a picture, a page or a model."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Choose another name.")
    with atomic(path, mode=mode) as partial:
        yield partial
        make_way(path, partial)


def make_way(path: Path, new: Path) -> None:
    """Keeps the file at `path`, unless it is just as we last wrote it, and notes that `new` takes its place."""
    notes = home() / "written"
    note = notes / xxhash.xxh3_128_hexdigest(bytes(path.resolve()))
    written = None
    with suppress(OSError):
        written = note.read_text()
    digest = _digest(new)
    if path.is_file() and _digest(path) not in (written, digest):
        keep_backup(path)
    with suppress(OSError):  # without a note, the next command only keeps one copy more
        note.touch(private_folder(notes))
        note.write_text(digest)


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]
