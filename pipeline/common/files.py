"""Writes files so that a kill at any moment leaves none of them half-written."""

import fcntl
import mmap
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import orjson
import platformdirs
import psutil
import xxhash

from pipeline.common.full_disk import writing
from pipeline.errors import UserError

HOME_VARIABLE = "CLIPLINE_HOME"
PACKAGE = Path(__file__).parents[1]
CHECKOUT = None if (PACKAGE / "conf").is_dir() else PACKAGE.parent  # None where Clipline came from a wheel


def shipped(name: str) -> Path:
    """Returns the path of a top-level folder of the repository, such as conf/. A wheel has it inside the package."""
    return (CHECKOUT or PACKAGE) / name


def home() -> Path:
    """Returns the default folder for indexes, caches and generated data."""
    return Path(os.environ.get(HOME_VARIABLE) or platformdirs.user_cache_dir("clipline")).expanduser().absolute()


def printable(path: str) -> str:
    """Shows the bytes of a name that are not UTF-8 as \\xe9."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def atomic(path: Path, *, shared: bool = False, mode: int = 0o666) -> Iterator[Path]:
    """Yields a hidden path to write to, which is renamed to `path` only if the block succeeds.

    The hidden name is fixed, so that the next attempt overwrites what a killed one left. With `shared`, several
    processes may write at once, so each gets a random name.
    """
    partial = partial_of(path, uuid.uuid4().hex) if shared else partial_of(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.unlink(missing_ok=True)
            partial.touch(mode)
            yield partial
            with open(partial, "rb") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def partial_of(path: Path, suffix: str = "part") -> Path:
    encoded = os.fsencode(path.name)
    name = path.name if len(encoded) <= 200 else xxhash.xxh3_128_hexdigest(encoded)  # a name may have 255 bytes
    return path.with_name(f".{name}.{suffix}")


def remove_stale_partials(folder: Path) -> None:
    """Removes the partial files of killed `shared` writers.

    It spares files that have changed since this process began, because their writers may still be running.
    """
    began = psutil.Process().create_time()
    for partial in folder.glob(".*"):
        with suppress(OSError):
            if re.fullmatch(r"\.[0-9a-f]{32}", partial.suffix) and partial.stat().st_mtime < began:
                partial.unlink()


def hold_lock(path: Path, stack: ExitStack) -> bool:
    """Locks a file until the stack closes. Returns False if another process has it."""
    file = stack.enter_context(path.open("a"))
    with suppress(OSError):  # some cluster file systems have no locks
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
    return True


def write_bytes(path: Path, content: bytes, mode: int = 0o666) -> None:
    with atomic(path, mode=mode) as partial:
        partial.write_bytes(content)


def write_array(path: Path, array: np.ndarray, *, shared: bool = False, mode: int = 0o666) -> None:
    """Saves an array atomically.

    NumPy gets only a `write` method: with a real file it bypasses Python, and on a full disk it truncates a small array
    without an error.
    """
    with atomic(path, shared=shared, mode=mode) as partial, open(partial, "wb") as file:
        np.save(SimpleNamespace(write=file.write), array)


def json_line(record: Any) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def json_text(record: Any) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def write_json(path: Path, record: Any) -> None:
    write_bytes(path, json_text(record))


def write_parts(path: Path, parts: Iterable[bytes], mode: int = 0o666) -> None:
    with atomic(path, mode=mode) as partial, open(partial, "wb") as file:
        file.writelines(parts)


def write_json_lines(path: Path, records: Iterable[Any], mode: int = 0o666) -> None:
    write_parts(path, map(json_line, records), mode)


def read_json_lines(path: Path) -> Iterator[Any]:
    """Yields the record on each line of a file. It skips a last line that a kill left incomplete."""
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


def require_format(stored: object, supported: int, path: Path) -> None:
    if stored != supported:
        raise UserError(f"{path} has format {stored}, and this Clipline reads format {supported}. Upgrade Clipline.")
