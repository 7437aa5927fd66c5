"""Finding users' files, and writing ours so that a kill at any moment leaves nothing half-done."""

import mmap
import os
import stat
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
import platformdirs

from pipeline.errors import BadFile, UserError

LITTER_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def home() -> Path:
    """Where indexes, caches and generated data go by default."""
    return Path(os.environ.get("CLIPLINE_HOME") or platformdirs.user_cache_dir("clipline")).expanduser().absolute()


def find_files(root: Path, suffixes: Collection[str]) -> list[str]:
    """Sorted relative paths with these suffixes, in any case. Follows links, and skips hidden files and litter."""

    def walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in ancestors:  # a link back up the tree
            return
        for entry in list(os.scandir(folder)):
            if entry.name.startswith(".") or entry.name in LITTER_FOLDERS or entry.name == "lost+found":
                continue
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            elif entry.name[entry.name.rfind(".") :].lower() in suffixes:
                yield prefix + entry.name

    return sorted(walk(str(root), "", ()))


def file_stamp(path: Path | str) -> str:
    """Changes whenever the file does. Includes ctime, because `cp -p` can preserve size and mtime."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise BadFile(path, "missing" if isinstance(error, FileNotFoundError) else str(error.strerror)) from None
    if not stat.S_ISREG(status.st_mode):
        raise BadFile(path, "not a regular file")
    if status.st_size == 0:
        raise BadFile(path, "empty")
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@contextmanager
def atomic(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yields a hidden name to write to, which becomes `path` only if the block succeeds.

    The name is fixed, so that the next attempt overwrites what a killed one left, unless writers are `shared`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[-100:]}.{uuid.uuid4().hex if shared else 'part'}")
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def json_line(record: Any) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def write_json(path: Path, record: Any) -> None:
    write_bytes(path, orjson.dumps(record, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def write_json_lines(path: Path, records: Iterable[Any]) -> None:
    with atomic(path) as partial, open(partial, "wb") as file:
        file.writelines(map(json_line, records))


def read_json_lines(path: Path) -> Iterator[Any]:
    """The whole lines of a file. A last line torn by a kill is not one."""
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n"):
                try:
                    yield orjson.loads(line)
                except orjson.JSONDecodeError:
                    raise UserError(f"{path}, line {number}: this is not JSON, so the file is damaged.") from None


def read_json(path: Path, supported: int) -> dict[str, Any]:
    try:
        record = orjson.loads(path.read_bytes())
    except orjson.JSONDecodeError:
        raise UserError(f"{path} is not JSON, so the file is damaged.") from None
    require_format(record.get("format"), supported, path)
    return record


def cut_lines(path: Path, keep: Callable[[Any], bool]) -> None:
    """Cuts a JSON-lines file off after the last whole line that `keep` accepts, reading only its tail."""
    if not path.exists() or path.stat().st_size == 0:
        return
    with open(path, "r+b") as file:
        with mmap.mmap(file.fileno(), 0) as text:
            end = text.rfind(b"\n") + 1
            while end:
                begin = text.rfind(b"\n", 0, end - 1) + 1
                with suppress(orjson.JSONDecodeError):
                    if keep(orjson.loads(text[begin:end])):
                        break
                end = begin
        file.truncate(end)


def require_format(found: object, supported: int, path: Path) -> None:
    if found != supported:
        raise UserError(f"{path} has format {found}, and this Clipline reads format {supported}. Upgrade Clipline.")
