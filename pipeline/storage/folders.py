"""Finding users' files, on a disk or in a store, and noticing when one changes."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import xxhash

from pipeline.common.transient import raise_if_transient
from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath, Stat, StoredPath

LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db", "desktop.ini"}
# The reason for such a file, in a message.
LFS_POINTER = "a Git LFS pointer, and not the file itself (run `git lfs pull` in its repository)"


def all_files(root: AnyPath) -> list[str]:
    """Lists the relative paths of all files, unsorted. Follows links, and skips hidden files and names in `LITTER`."""
    return list(each_file(root))


def each_file(root: AnyPath) -> Iterator[str]:
    """Yields what `all_files` lists, for a caller that may stop early."""
    if isinstance(root, StoredPath):
        begin = len(root.key) + 1 if root.key else 0
        return (key[begin:] for key in root.store.keys(root.key) if not is_litter(key[begin:]))
    return _walk(str(root), "", ())


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in LITTER:
                continue
            # For a link that points at itself, `entry.is_dir` raises and `isdir` does not.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                folders.append(entry)
            else:
                yield prefix + entry.name
    for entry in folders:
        yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))


def is_litter(path: str) -> bool:
    """Returns whether any part of a relative path is hidden, or is named in `LITTER`."""
    return path.startswith(".") or "/." in path or not LITTER.isdisjoint(path.split("/"))


def suffix_of(path: str) -> str:
    """Returns a path's suffix in lower case, with its dot."""
    return path[path.rfind(".") :].lower()


def find_files(root: AnyPath, suffixes: Collection[str]) -> list[str]:
    """Returns the sorted relative paths of the files with these suffixes, in any letter case."""
    return sorted(path for path in all_files(root) if suffix_of(path) in suffixes)


def is_lfs_pointer(path: AnyPath) -> bool:
    """Returns whether the file is a Git LFS pointer.

    A clone made without Git LFS has these few lines of text in place of each large file.
    """
    with suppress(OSError, BadFile):
        return file_stat(path).size < 1024 and path.read_bytes().startswith(b"version https://git-lfs.")
    return False


def file_stamp(path: AnyPath | str) -> str:
    """Returns a text that changes whenever the file does. It includes ctime, as `cp -p` can keep size and mtime."""
    try:
        size, version = file_stat(path)
    except OSError as error:
        raise_if_transient(path, error)
        raise BadFile(path, "missing" if isinstance(error, FileNotFoundError) else str(error.strerror)) from None
    if size == 0:
        raise BadFile(path, "empty")
    return f"{size}:{version}"


def file_stat(path: AnyPath | str) -> Stat:
    if isinstance(path, StoredPath):
        return path.stat()
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise BadFile(path, "not a regular file")
    return Stat(status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")


END_BYTES = 64 * 1024
CHUNK_BYTES = 2**21


def file_fingerprint(path: AnyPath | str) -> str:
    """Returns a digest of a file's contents, which identifies the file wherever it is stored.

    The first part covers the size and both ends, which is all of a small file. A large file gets a second part, which
    covers the rest.
    """
    with open(path, "rb") if isinstance(path, str) else path.open("rb") as file:
        whole = xxhash.xxh3_64()
        head = file.read(END_BYTES)
        size = len(head)
        tail = b""
        while chunk := file.read(CHUNK_BYTES):
            whole.update(chunk)
            size += len(chunk)
            tail = (tail + chunk[-END_BYTES:])[-END_BYTES:]
    ends = xxhash.xxh3_64_hexdigest(head + tail, seed=size)
    return ends if size <= 2 * END_BYTES else f"{ends}-{whole.hexdigest()}"


def short_fingerprint(fingerprint: str) -> str:
    """Returns a fingerprint's first part. It names cache entries, and runs and features of 0.3 recorded only this."""
    return fingerprint.partition("-")[0]


def is_same_content(recorded: str, fingerprint: str) -> bool:
    return recorded in (fingerprint, short_fingerprint(fingerprint))


def joined_fingerprint(outline: str, fingerprints: Iterable[str]) -> str:
    """Returns the fingerprint of an item that consists of several files. Its first part is the digest of `outline`."""
    parts = os.fsencode(outline), " ".join(fingerprints).encode()
    return "-".join(map(xxhash.xxh3_64_hexdigest, parts))
